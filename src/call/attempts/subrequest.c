#include "call/attempts/subrequest.h"

#include <inttypes.h>
#include <stdlib.h>

#include "call/attempts/queue.h"
#include "core/api/accept.h"
#include "core/tokens/estimate.h"
#include "lib/json/write.h"

/* What a model that cannot stop thinking gets for that, beyond the answer's own cap. */
enum { THINKING_TOKENS = 1024 };

struct subrequest {
    struct errand errand; /* whose text is kept here */
    int64_t started_at;
    bool leaves_room; /* for thinking */
    bool had_its_time;
    char text[];
};

static void write_request(const struct errand *errand, enum route route, int64_t cap,
                          bool has_new_name, struct buf *body) {
    bool has_system = route == ROUTE_MESSAGES;
    buf_add_text(body, "{\"model\":");
    jwrite_string(body, span_of(errand->model->upstream_name));
    if (route == ROUTE_EMBEDDINGS) {
        buf_add_text(body, ",\"input\":");
        jwrite_string(body, errand->text);
        buf_add_char(body, '}');
        return;
    }
    buf_printf(body, ",\"%s\":%" PRId64 ",",
               has_new_name && !has_system ? "max_completion_tokens" : "max_tokens", cap);
    buf_add_text(body,
                 has_system ? "\"system\":" : "\"messages\":[{\"role\":\"system\",\"content\":");
    jwrite_string(body, errand->instruction);
    buf_add_text(body, has_system ? ",\"messages\":[" : "},");
    buf_add_text(body, "{\"role\":\"user\",\"content\":");
    jwrite_string(body, errand->text);
    buf_add_text(body, "}]}");
}

/* NONE if even the answer's own cap costs too much. */
static int64_t affordable_cap(const struct call *call, const struct subrequest *s) {
    const struct errand *errand = &s->errand;
    struct purchase purchase = {.input_tokens = estimate_tokens(estimate_text(errand->instruction) +
                                                                estimate_text(errand->text)) +
                                                ERRAND_FRAMING_TOKENS,
                                .choices = errand->max_tokens > 0,
                                .cap = errand->max_tokens + (s->leaves_room ? THINKING_TOKENS : 0),
                                .unix_s = call_purchase(call, errand->model).unix_s};
    purchase.cap =
        MAX(tighter_limit(purchase.cap, errand->model->max_output_tokens), errand->max_tokens);
    bool fits = cost_fit(&(struct purse){.limit_usd = errand->max_usd}, &errand->model->price,
                         &purchase, &(struct exposure){0});
    return fits && purchase.cap >= errand->max_tokens ? purchase.cap : NONE;
}

/* NULL if it cannot go at once. */
static struct attempt *launch(struct call *call, const struct subrequest *s) {
    const struct errand *errand = &s->errand;
    const struct upstream *upstream = errand->model->upstream;
    enum route route = errand->reason == REASON_EMBED             ? ROUTE_EMBEDDINGS
                       : upstream->routes & ROUTE_BIT(ROUTE_CHAT) ? ROUTE_CHAT
                                                                  : ROUTE_MESSAGES;
    int64_t cap = affordable_cap(call, s);
    struct candidate candidate = {.model = errand->model};
    struct target target;
    if (cap == NONE || !plan_same_model(call, &candidate, errand->reason, clock_now(), &target))
        return NULL;
    target.candidate = NULL;
    target.replicas = UINT64_C(1) << target.replica;

    bool swaps = resend_without(call, errand->model) & EDIT_BIT(EDIT_CAP_NAME);
    struct buf body = buf_with_limit(6 * errand->text.len + 4 * KIB);
    write_request(errand, route, cap,
                  (upstream->kind == KIND_OPENAI || upstream->kind == KIND_AZURE) != swaps, &body);
    struct outgoing *outgoing = outgoing_of_own(call, &target, route, &body);
    if (outgoing && route == ROUTE_CHAT && !swaps)
        outgoing->edits |= EDIT_BIT(EDIT_CAP_NAME);
    if (outgoing && queue_try(call, &target, clock_now()))
        return attempt_new(call, &target, outgoing);
    outgoing_free(outgoing);
    return NULL;
}

static bool cannot_stop_thinking(const struct call *call, const struct model *model) {
    const struct abilities *can = &model->abilities;
    bool has_no_off = can->thinks_unasked && !(can->efforts & EFFORT_BIT(EFFORT_NONE)) &&
                      model->upstream->routes & ROUTE_BIT(ROUTE_CHAT);
    return can->always_thinks || has_no_off ||
           resend_without(call, model) & EDIT_BIT(EDIT_SMALL_CAP);
}

bool errand_start(struct call *call, const struct errand *errand) {
    const struct model *model = errand->model;
    struct span instruction = errand->instruction, text = errand->text;
    int64_t now = clock_now();
    if (!text.len ||
        !health_admits_subrequest(plan_health(call, model), errand->reason - REASON_CLASSIFY,
                                  &model->upstream->breaker, now))
        return false;
    struct subrequest *s = malloc(sizeof *s + instruction.len + text.len);
    if (!s)
        return false;
    *s = (struct subrequest){*errand, now, errand->max_tokens && cannot_stop_thinking(call, model),
                             false};
    s->errand.text.at = memcpy(s->text, text.at, text.len);
    if (instruction.len)
        s->errand.instruction.at = memcpy(s->text + text.len, instruction.at, instruction.len);
    if ((call->errand = launch(call, s)))
        call->subrequest = s;
    else
        free(s);
    return call->errand != NULL;
}

int64_t errand_deadline(const struct call *call, int64_t started_at, int64_t timeout_ms) {
    const struct budget *budget = &call->budget;
    int64_t target_ms = tighter_limit(budget->max_total_ms,
                                      call->trace.upstream_stream ? budget->max_ttft_ms : NONE);
    int64_t left = clock_after_ms(call->zero, target_ms) - started_at;
    return started_at + MIN(timeout_ms * NS_PER_MS, left / 3);
}

/* After a refused edit, or an answer whose cap all went to thinking. */
static bool ask_again(struct call *call) {
    struct subrequest *s = call->subrequest;
    struct attempt *ended = call->errand;
    bool only_thought = ended->outcome == OUTCOME_OK && ended->reply.finish == FINISH_LENGTH &&
                        !ended->reply.has_text && !s->leaves_room;
    if (only_thought) {
        s->leaves_room = true;
        ended->error.blame = (struct blame){true, EDIT_BIT(EDIT_SMALL_CAP), true};
    }
    if (!resend_prepare(call, ended))
        return false;
    settle_attempt(ended);
    s->errand.max_usd -= isnan(s->errand.max_usd) ? 0 : attempt_cost(ended).usd;
    struct attempt *next = launch(call, s);
    if (!next)
        return false;
    attempt_free(ended);
    call->errand = next;
    return true;
}

int64_t errand_advance(struct call *call, int64_t timeout_ms, int64_t now) {
    struct subrequest *s = call->subrequest;
    int64_t deadline = errand_deadline(call, s->started_at, timeout_ms);
    do {
        if (now < deadline || call->errand->fetch.wrote_any)
            attempt_advance(call->errand);
    } while (call->errand->outcome != OUTCOME_OPEN && now < deadline && ask_again(call));
    /* A caller who is in a hurry must not close the model to the others. */
    s->had_its_time = now >= deadline && ((call->deadline_ms == NONE && !call->has_app_time) ||
                                          2 * (now - s->started_at) >= timeout_ms * NS_PER_MS);
    return call->errand->outcome == OUTCOME_OPEN && now < deadline ? deadline : 0;
}

void errand_end(struct call *call, enum outcome outcome, struct buf *answer) {
    struct attempt *attempt = call->errand;
    if (!attempt)
        return;
    attempt_end(attempt, outcome);
    if (answer && attempt->outcome == OUTCOME_OK)
        answer_add_text(attempt->route,
                        jdoc_scan(&call->worker->reply_doc, buf_span(&attempt->held)), answer);
    settle_attempt(attempt);
    learn_subrequest(attempt, call->subrequest->had_its_time);
    attempt_free(attempt);
    free(call->subrequest);
    call->errand = NULL;
    call->subrequest = NULL;
    call->resend = (struct resend){0};
}
