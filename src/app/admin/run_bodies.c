/* The bodies of the run routes. A member that is null counts as left out. */
#include <math.h>

#include "app/admin/run_handler.h"
#include "core/trace/request_id.h"
#include "lib/base/text.h"
#include "services/store/schema.h"

enum { SPANS_MAX = 1000 };
#define BODY_MAX MIB
#define DAY_MS 86400e3
#define CLOCKS_DIFFER_MS 300e3
#define USD_MAX 1e6

#define BAD(r, ...) REFUSE(r, CODE_INVALID_REQUEST, __VA_ARGS__)

static json_t *member(json_t *object, const char *name) {
    json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

static struct span text_of(json_t *string) {
    return (struct span){json_string_value(string), json_string_length(string)};
}

/* `names` has a comma and a space between two. */
static bool has_only(struct run_handler *r, json_t *object, const char *what, const char *names) {
    if (!json_is_object(object))
        return BAD(r, "%s must be a JSON object, with the members %s.", what, names);
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        struct span name = span_of(json_object_iter_key(at)), rest = span_of(names);
        bool is_known = false;
        while (rest.len)
            is_known |= span_equal(span_trim(span_cut(&rest, ',')), name);
        if (!is_known)
            return BAD(r, "%s has the unknown member \"%.*s\". It may have %s.", what,
                       SPAN_ARG(text_clip(name, 80)), names);
    }
    return true;
}

static bool read_time(struct run_handler *r, json_t *object, const char *name, int64_t *us) {
    json_t *value = member(object, name);
    double ms = json_number_value(value);
    if (value && !(json_is_number(value) && ms >= 0 && ms <= 7 * DAY_MS))
        return BAD(r, "\"%s\" must be a number of milliseconds, from 0 to %.0f.", name, 7 * DAY_MS);
    *us = value ? llround(ms * 1000) : NONE;
    return true;
}

/* Sets PART_FAILED for false. */
static bool read_outcome(struct run_handler *r, json_t *object, const char *name) {
    json_t *value = member(object, name);
    r->part.flags = json_is_true(value) ? 0 : PART_FAILED;
    return json_is_boolean(value) || BAD(r, "\"%s\" must be there, and be true or false.", name);
}

static bool read_span_words(struct run_handler *r, json_t *object, struct run_part *span) {
    static const char *const statuses[] = {"ok", "cancelled", "error", "failed", "timeout"};
    static const enum call_status meanings[] = {CALL_OK, CALL_CANCELLED, CALL_ERROR, CALL_ERROR,
                                                CALL_TIMEOUT};
    json_t *name = member(object, "name"), *kind = member(object, "kind"),
           *status = member(object, "status");
    span->time = kind ? span_index(text_of(kind), run_time_names, RUN_TIME_COUNT) : TIME_OTHER;
    if (span->time <= TIME_APPROVAL)
        return BAD(
            r,
            "A span's \"kind\" must be queue, retrieval, tool, validation, persistence or other.");
    span->name = name ? text_of(name) : span_of(run_time_names[span->time]);
    if (!text_is_identifier(span->name))
        return BAD(r,
                   "A span's \"name\" must be text of 1 to %d bytes, without control characters.",
                   IDENTIFIER_MAX);
    int position = status ? span_index(text_of(status), statuses, COUNT(statuses)) : 0;
    if (position == NONE)
        return BAD(r, "A span's \"status\" must be ok, error, failed, timeout or cancelled.");
    span->status = meanings[position];
    span->flags = span->status == CALL_ERROR || span->status == CALL_TIMEOUT ? PART_FAILED : 0;
    return true;
}

static bool read_span(struct run_handler *r, json_t *object) {
    struct run_part span = run_part_new(RUN_PART_SPAN);
    if (!has_only(r, object, "A span", "name, kind, duration_ms, start, status, cost_usd") ||
        !read_span_words(r, object, &span) ||
        !read_time(r, object, "duration_ms", &span.duration_us))
        return false;
    if (span.duration_us == NONE)
        return BAD(r, "A span needs \"duration_ms\".");
    json_t *start = member(object, "start"), *cost = member(object, "cost_usd");
    double now_ms = (double)span.start_us / 1000, start_ms = json_number_value(start);
    if (start && !(start_ms >= now_ms - 7 * DAY_MS && start_ms <= now_ms + CLOCKS_DIFFER_MS))
        return BAD(r,
                   "A span's \"start\" must be Unix time in milliseconds, within the last 7 days. "
                   "It is now %.0f.",
                   now_ms);
    /* It has ended by now, whatever the app's clock says. A later one could start the run anew. */
    span.start_us -= span.duration_us;
    span.start_us = start ? MIN(llround(start_ms * 1000), span.start_us) : span.start_us;
    span.cost_usd = json_is_number(cost) ? json_number_value(cost) : (double)NAN;
    if (cost && !(span.cost_usd >= 0 && span.cost_usd <= USD_MAX))
        return BAD(r, "A span's \"cost_usd\" must be a number from 0 to %.0f.", USD_MAX);
    span.owner = r->owner;
    run_link_queue(&r->link, &span);
    return true;
}

bool run_body_spans(struct run_handler *r, json_t *body) {
    if (!json_is_array(body))
        return read_span(r, body);
    if (json_array_size(body) > SPANS_MAX)
        return BAD(r, "A request may have at most %d spans. Send several.", SPANS_MAX);
    if (json_array_size(body) > 1 && !run_check_rate(r, json_array_size(body) - 1))
        return false;
    for (size_t i = 0; i < json_array_size(body); i++) {
        if (read_span(r, json_array_get(body, i)))
            continue;
        struct error cause = r->handler.why;
        r->handler.is_refused = false;
        buf_free(&r->link.pending);
        return BAD(r, "%s That is the span at index %zu; none was recorded.", cause.message, i);
    }
    return true;
}

bool run_body_status(struct run_handler *r, json_t *body) {
    if (!has_only(r, body, "The body", "message"))
        return false;
    struct span message = text_of(member(body, "message"));
    r->part = run_part_new(RUN_PART_STATUS);
    r->part.name = arena_copy(&r->handler.arena, span_head(message, RUN_MESSAGE_MAX));
    return (message.len && message.len <= RUN_MESSAGE_MAX) ||
           BAD(r, "\"message\" must be text of 1 to %d bytes.", RUN_MESSAGE_MAX);
}

bool run_body_finish(struct run_handler *r, json_t *body) {
    r->part = run_part_new(RUN_PART_FINISH);
    r->part.id = RUN_FINISH_ID;
    return has_only(r, body, "The body", "success, first_visible_ms, end_to_end_ms") &&
           read_outcome(r, body, "success") &&
           read_time(r, body, "first_visible_ms", &r->part.first_visible_us) &&
           read_time(r, body, "end_to_end_ms", &r->part.end_to_end_us);
}

/* A score stands in for a verdict that is left out. */
static bool read_verdict(struct run_handler *r, json_t *body) {
    json_t *score = member(body, "score");
    r->score = json_is_number(score) ? json_number_value(score) : (double)NAN;
    if (score && !(r->score >= 0 && r->score <= 1))
        return BAD(r, "\"score\" must be a number from 0 to 1.");
    r->part.flags = r->score >= 0.5 ? 0 : PART_FAILED;
    return (score && !member(body, "correct")) || read_outcome(r, body, "correct");
}

bool run_body_feedback(struct run_handler *r, json_t *body) {
    r->part = run_part_new(RUN_PART_VERDICT);
    if (!has_only(r, body, "The body", "request_id, run, correct, score") || !read_verdict(r, body))
        return false;
    json_t *call = member(body, "request_id"), *run = member(body, "run");
    if (!call == !run)
        return BAD(r, "Give either \"request_id\" or \"run\".");
    if (!text_is_identifier(text_of(call ? call : run)))
        return BAD(r, "\"%s\" must be text of 1 to %d bytes.", call ? "request_id" : "run",
                   IDENTIFIER_MAX);
    if (call && !request_id_parse(text_of(call), &r->call_id))
        return REFUSE(r, CODE_NOT_FOUND,
                      "There is no such call. Give the x-pacer-request-id of its response.");
    r->id = arena_copy(&r->handler.arena, text_of(run));
    r->part.id = run_verdict_id(call ? r->call_id : 0);
    r->part.start_us = call ? request_id_unix_us(r->call_id) : r->part.start_us;
    return true;
}

bool run_read_body(struct run_handler *r, run_body_reader *take) {
    struct span text = r->handler.request->body;
    if (text.len > BODY_MAX)
        return REFUSE(r, CODE_BODY_TOO_LARGE,
                      "The body is %zu bytes, and this route takes %zu. Send less.", text.len,
                      BODY_MAX);
    json_error_t problem;
    json_t *body = json_loadb(text.at ? text.at : "", text.len,
                              JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, &problem);
    bool is_taken = body ? take(r, body) : BAD(r, "The body is not valid JSON: %s.", problem.text);
    json_decref(body);
    return is_taken;
}
