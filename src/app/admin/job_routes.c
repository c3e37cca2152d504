#include "app/admin/job_routes.h"

#include <inttypes.h>
#include <jansson.h>

#include "app/admin/job_handler.h"
#include "app/admin/query.h"
#include "call/item.h"
#include "features/jobs/view.h"
#include "lib/base/text.h"

enum { LIST_DEFAULT = 100, LIST_MAX = 1000, WITHHELD_SHOWN = 20 };

static void answer(struct task *done) {
    visit_answer(visit_of_done(done), 200, SPAN(""));
}

static void add_withheld(struct job_visit *v, struct job_runner *runner, struct buf *items) {
    struct statement *rows = job_results_query(&runner->db, &v->job, NONE, true, 256 * KIB);
    struct job_result result;
    for (int i = 0; i < WITHHELD_SHOWN && job_results_step(rows, &result); i++) {
        buf_add_text(items, i ? "," : "");
        view_add_withheld(items, &result);
    }
    statement_free(rows);
}

static void show(struct job_command *command, struct job_runner *runner) {
    struct job_visit *v = CONTAINER_OF(command, struct job_visit, command);
    if (!visit_find_job(v, runner))
        return;
    struct buf items = buf_with_limit(v->out.limit);
    if (v->is_approver && v->job.withheld)
        add_withheld(v, runner, &items);
    visit_add_job(v, runner->now_us, items.len ? buf_span(&items) : SPAN_NONE);
    v->out.failed |= items.failed;
    buf_free(&items);
}

/* Repeating it changes nothing. */
static void resume(struct job_command *command, struct job_runner *runner) {
    struct job_visit *v = CONTAINER_OF(command, struct job_visit, command);
    if (!visit_find_job(v, runner))
        return;
    if (v->key && !v->key->admin) {
        visit_refuse(v, CODE_FORBIDDEN, "This route needs a key with admin: true.");
        return;
    }
    lifecycle_resume(runner, span_of(v->key ? v->key->name : NULL),
                     !item_key_named(v->state->config, span_of(v->job.key)), &v->job);
    if (job_has_ended(&v->job))
        visit_refuse(v, CODE_JOB_CONFLICT, "The job cannot be resumed: its state is %s.",
                     job_state_names[v->job.state]);
    else
        visit_add_job(v, runner->now_us, SPAN_NONE);
}

static void serve_job(struct worker *worker, struct http_exchange *exchange, struct span id,
                      void (*work)(struct job_command *, struct job_runner *)) {
    struct job_visit *v = visit_new(worker, exchange, sizeof *v);
    if (!v)
        return;
    v->id = id;
    if (visit_identify(v))
        visit_job_command(v, work, answer);
    else
        visit_end_if_refused(v);
}

struct listing {
    struct job_visit visit;
    struct job_filter filter;
};

static void list(struct job_command *command, struct job_runner *runner) {
    struct listing *listing = CONTAINER_OF(command, struct listing, visit.command);
    struct job_visit *v = &listing->visit;
    int64_t wanted = listing->filter.limit, shown = 0, read = 0;
    if (v->key && v->key->workflow_count) /* it may not see some of them */
        listing->filter.limit = LIST_MAX;
    listing->filter.limit++;
    listing->filter.ended_after_us = runner->now_us - runner->retention_us;
    struct statement *rows = job_query_list(&runner->db, &listing->filter);
    buf_add_text(&v->out, "{\"jobs\":[");
    for (; shown < wanted && read < LIST_MAX && job_step(rows, &v->job); read++) {
        if (!visit_may_see(v, &v->job))
            continue;
        buf_add_text(&v->out, shown++ ? "," : "");
        view_add_job(&v->out, &v->job, runner->now_us, &(struct view_extras){0});
    }
    if ((shown == wanted || read == LIST_MAX) && statement_step(rows))
        buf_printf(&v->out, "],\"next\":\"%s\"}", v->job.id);
    else
        buf_add_text(&v->out, "],\"next\":null}");
    statement_free(rows);
}

enum parameter { TENANT, WORKFLOW, RUN, BEFORE, STATE, LIMIT, PARAMETER_COUNT };

static bool read_query(struct job_visit *v, struct span given[PARAMETER_COUNT]) {
    static const char *const names[] = {"tenant", "workflow", "run", "before", "state", "limit"};
    for (struct span query = v->request->query; query.len;) {
        struct span value = span_cut(&query, '&');
        int name = span_index(span_cut(&value, '='), names, PARAMETER_COUNT);
        struct buf text = buf_with_limit(IDENTIFIER_MAX);
        bool good = name != NONE && !given[name].at &&
                    (!value.len || query_decode_name(value, true, &text));
        if (good && text.len)
            given[name] = arena_copy(&v->arena, buf_span(&text));
        buf_free(&text);
        if (!good)
            return visit_refuse(v, CODE_INVALID_REQUEST,
                                "The query may have state, workflow, tenant, run, limit and "
                                "before, once each.");
    }
    return !v->arena.failed || visit_refuse(v, CODE_OVERLOADED, "pacer is out of memory.");
}

static bool read_filter(struct listing *listing) {
    struct job_visit *v = &listing->visit;
    struct span given[PARAMETER_COUNT] = {0};
    if (!read_query(v, given))
        return false;
    if (given[TENANT].at && v->key && v->key->tenant && !span_equal(given[TENANT], v->tenant))
        return visit_refuse(v, CODE_FORBIDDEN, "This key speaks only for the tenant \"%s\".",
                            v->key->tenant);
    v->tenant = given[TENANT].at ? given[TENANT] : v->tenant;
    struct job_filter *filter = &listing->filter;
    *filter = (struct job_filter){v->tenant,
                                  given[WORKFLOW],
                                  given[RUN],
                                  given[BEFORE],
                                  span_index(given[STATE], job_state_names, JOB_STATE_COUNT),
                                  .limit = LIST_DEFAULT};
    if (given[STATE].at && filter->state == NONE)
        return visit_refuse(v, CODE_INVALID_REQUEST,
                            "state must be queued, running, paused, awaiting_approval, succeeded, "
                            "failed, cancelled, rejected or expired.");
    return !given[LIMIT].at ||
           (span_to_count(given[LIMIT], &filter->limit) && filter->limit >= 1 &&
            filter->limit <= LIST_MAX) ||
           visit_refuse(v, CODE_INVALID_REQUEST, "limit must be from 1 to %d.", LIST_MAX);
}

static void serve_list(struct worker *worker, struct http_exchange *exchange) {
    struct listing *listing = visit_new(worker, exchange, sizeof *listing);
    if (!listing)
        return;
    if (visit_identify(&listing->visit) && read_filter(listing))
        visit_job_command(&listing->visit, list, answer);
    else
        visit_end_if_refused(&listing->visit);
}

struct ruling {
    struct job_visit visit;
    struct decision decision;
};

static void rule(struct job_command *command, struct job_runner *runner) {
    struct ruling *ruling = CONTAINER_OF(command, struct ruling, visit.command);
    struct job_visit *v = &ruling->visit;
    enum job_state wanted = ruling->decision.state;
    if (!visit_find_job(v, runner))
        return;
    if (wanted != JOB_CANCELLED && !v->is_approver) {
        visit_refuse(v, CODE_FORBIDDEN, "This route needs a key with approver: true.");
        return;
    }
    lifecycle_decide(runner, &ruling->decision, &v->job);
    if (wanted == JOB_CANCELLED || (v->job.state == wanted && v->job.withheld))
        visit_add_job(v, runner->now_us, SPAN_NONE);
    else
        visit_refuse(v, CODE_JOB_CONFLICT, "The job is not awaiting approval: its state is %s.",
                     job_state_names[v->job.state]);
}

static bool read_reason(struct job_visit *v, struct span *reason) {
    struct span body = span_trim(v->request->body);
    if (!body.len)
        return true;
    json_t *json = json_loadb(span_head(body, 16 * KIB).at, MIN(body.len, 16 * KIB), 0, NULL);
    json_t *text = NULL;
    bool good = json && json_unpack(json, "{s?o!}", "reason", &text) == 0 &&
                (!text || json_is_null(text) ||
                 (json_is_string(text) && json_string_length(text) <= JOB_REASON_MAX));
    if (good)
        *reason = arena_copy(&v->arena, span_of(json_string_value(text)));
    json_decref(json);
    return good || visit_refuse(v, CODE_INVALID_REQUEST,
                                "The body must be empty, or {\"reason\": TEXT} with at most %d "
                                "bytes of text.",
                                JOB_REASON_MAX);
}

static bool read_decision(struct job_visit *v, struct decision *decision) {
    decision->key = span_of(v->key ? v->key->name : NULL);
    decision->user = http_header(v->request->head, "x-pacer-user");
    if (decision->user.at && !text_is_identifier(decision->user))
        return visit_refuse(v, CODE_INVALID_REQUEST, "x-pacer-user must be text of 1 to %d bytes.",
                            IDENTIFIER_MAX);
    return read_reason(v, &decision->reason);
}

static void serve_ruling(struct worker *worker, struct http_exchange *exchange, struct span id,
                         enum job_state state) {
    struct ruling *ruling = visit_new(worker, exchange, sizeof *ruling);
    if (!ruling)
        return;
    ruling->visit.id = id;
    ruling->decision.state = state;
    if (visit_identify(&ruling->visit) && read_decision(&ruling->visit, &ruling->decision))
        visit_job_command(&ruling->visit, rule, answer);
    else
        visit_end_if_refused(&ruling->visit);
}

enum action { SHOW, EVENTS, RESULTS, WITHHELD, CANCEL, APPROVE, REJECT, RESUME, LIST, SUBMIT };

static int find_action(const struct http_request *request, struct span *id) {
    static const char *const names[] = {"",       "events",  "results", "withheld",
                                        "cancel", "approve", "reject",  "resume"};
    bool gets = span_is(request->method, "GET"), posts = span_is(request->method, "POST");
    struct span rest = span_after(request->path, strlen(JOBS_PATH));
    if (!span_starts(request->path, JOBS_PATH) || span_cut(&rest, '/').len || !(gets || posts))
        return NONE;
    if (!rest.len)
        return gets ? LIST : SUBMIT;
    *id = span_cut(&rest, '/');
    int action = span_index(rest, names, COUNT(names));
    return (action >= CANCEL) == posts ? action : NONE;
}

bool job_routes_match(const struct http_request *request) {
    return find_action(request, &(struct span){0}) != NONE;
}

bool job_routes_is_link(const struct http_request *request) {
    return span_starts(request->query, "token=") &&
           find_action(request, &(struct span){0}) == EVENTS;
}

void job_routes_serve(struct worker *worker, struct http_exchange *exchange) {
    static const enum job_state outcomes[] = {JOB_CANCELLED, JOB_SUCCEEDED, JOB_REJECTED};
    struct span id = SPAN_NONE;
    int action = find_action(http_exchange_request(exchange), &id);
    if (action == SUBMIT)
        visit_submit_batch(worker, exchange);
    else if (action == LIST)
        serve_list(worker, exchange);
    else if (action == RESUME)
        serve_job(worker, exchange, id, resume);
    else if (action >= CANCEL)
        serve_ruling(worker, exchange, id, outcomes[action - CANCEL]);
    else if (action >= EVENTS)
        visit_stream(worker, exchange, id, (enum job_stream)(action - EVENTS));
    else
        serve_job(worker, exchange, id, show);
}
