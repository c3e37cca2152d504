#include "call/attempts/subrequest.h"

#include <inttypes.h>
#include <stdlib.h>

#include "call/attempts/fleet.h"
#include "core/api/accept.h"
#include "core/tokens/estimate.h"
#include "lib/json/write.h"

/* What a model that cannot stop thinking gets for that, beyond the answer's own cap. */
enum { THINKING_TOKENS = 1024 };

struct open_subrequest {
    struct subrequest subrequest; /* whose text is kept here */
    struct attempt *attempt;
    int64_t started_at;
    bool leaves_room; /* for thinking */
    bool had_its_time;
    char text[];
};

static void write_request(const struct subrequest *subrequest, enum api api, int64_t cap,
                          bool has_new_name, struct buf *body) {

    buf_add_text(body, "{\"model\":");
    jwrite_string(body, span_of(subrequest->model->upstream_name));
    if (api == API_EMBEDDINGS) {
        buf_add_text(body, ",\"input\":");
        jwrite_string(body, subrequest->text);
        buf_add_char(body, '}');
        return;
    }
    buf_printf(body, ",\"%s\":%" PRId64 ",", has_new_name ? "max_completion_tokens" : "max_tokens",
               cap);
    buf_add_text(body, "\"messages\":[{\"role\":\"system\",\"content\":");
    jwrite_string(body, subrequest->instruction);
    buf_add_text(body, "},{\"role\":\"user\",\"content\":");
    jwrite_string(body, subrequest->text);
    buf_add_text(body, "}]}");
}

/* NONE if even the answer's own cap costs too much. */
static int64_t affordable_cap(const struct call *call, const struct open_subrequest *s) {
    const struct subrequest *subrequest = &s->subrequest;
    struct purchase purchase = {
        .input_tokens = estimate_tokens(estimate_text(subrequest->instruction) +
                                        estimate_text(subrequest->text)) +
                        SUBREQUEST_FRAMING_TOKENS,
        .choices = subrequest->max_tokens > 0,
        .cap = subrequest->max_tokens + (s->leaves_room ? THINKING_TOKENS : 0),
        .unix_s = call_unix_s(call)};
    purchase.cap = MAX(tighter_limit(purchase.cap, subrequest->model->max_output_tokens),
                       subrequest->max_tokens);
    bool fits = cost_fit(&(struct remaining_cost){.limit_usd = subrequest->max_usd},
                         &subrequest->model->price, &purchase, &(struct max_cost){0});
    return fits && purchase.cap >= subrequest->max_tokens ? purchase.cap : NONE;
}

/* NULL if it cannot go at once. */
static struct attempt *launch(const struct call *call, const struct open_subrequest *s) {
    const struct subrequest *subrequest = &s->subrequest;
    const struct upstream *upstream = subrequest->model->upstream;
    const struct provider *provider = provider_of(upstream);
    enum api api = subrequest->reason == REASON_EMBED ? API_EMBEDDINGS : API_CHAT;
    int64_t cap = affordable_cap(call, s);
    struct candidate candidate = {.model = subrequest->model};
    struct fleet fleet = fleet_of(call);
    struct target target;
    if (cap == NONE || !route_to(&candidate, subrequest->reason, &fleet, clock_now(), &target))
        return NULL;
    target.candidate = NULL;
    target.replicas = REPLICA_BIT(target.replica);

    bool swaps = resend_without(call, subrequest->model) & EDIT_BIT(EDIT_CAP_NAME);
    struct buf body = buf_with_limit(6 * subrequest->text.len + 4 * KIB);
    write_request(subrequest, api, cap, provider->takes_max_completion_tokens != swaps, &body);
    struct outgoing *outgoing = outgoing_of_own(call, &target, api, &body);
    if (outgoing && outgoing->api == API_CHAT && !swaps)
        outgoing->edits |= EDIT_BIT(EDIT_CAP_NAME);
    if (outgoing && fleet.try_admit(&fleet, &target, clock_now()))
        return attempt_new(call, &target, outgoing);
    outgoing_free(outgoing);
    return NULL;
}

static bool cannot_stop_thinking(const struct call *call, const struct model *model) {
    const struct abilities *can = &model->abilities;
    bool has_no_off = can->thinks_unasked && !(can->efforts & EFFORT_BIT(EFFORT_NONE)) &&
                      model->apis & ~API_BIT(API_MESSAGES);
    return can->always_thinks || has_no_off ||
           resend_without(call, model) & EDIT_BIT(EDIT_SMALL_CAP);
}

bool subrequest_start(const struct call *call, const struct subrequest *subrequest) {
    const struct model *model = subrequest->model;
    struct span instruction = subrequest->instruction, text = subrequest->text;
    int64_t now = clock_now();
    if (!text.len ||
        !health_admits_subrequest(call_health(call, model), subrequest->reason - REASON_CLASSIFY,
                                  &model->upstream->breaker, now))
        return false;
    struct open_subrequest *s = malloc(sizeof *s + instruction.len + text.len);
    if (!s)
        return false;
    *s = (struct open_subrequest){
        *subrequest, NULL, now, subrequest->max_tokens && cannot_stop_thinking(call, model), false};
    s->subrequest.text.at = memcpy(s->text, text.at, text.len);
    if (instruction.len)
        s->subrequest.instruction.at = memcpy(s->text + text.len, instruction.at, instruction.len);
    if ((s->attempt = launch(call, s)))
        *OWN(call, subrequest) = s;
    else
        free(s);
    return call->subrequest != NULL;
}

int64_t subrequest_deadline(const struct call *call, int64_t started_at, int64_t timeout_ms) {
    const struct budget *budget = call->budget;
    int64_t target_ms =
        tighter_limit(budget->max_total_ms, call->streams ? budget->max_ttft_ms : NONE);
    int64_t left = clock_after_ms(call->start_time, target_ms) - started_at;
    return started_at + MIN(timeout_ms * NS_PER_MS, left / 3);
}

/* After a refused edit, or an answer whose cap all went to thinking. */
static bool ask_again(const struct call *call) {
    struct open_subrequest *s = call->subrequest;
    struct attempt *ended = s->attempt;
    bool only_thought = ended->outcome == OUTCOME_OK && ended->reply.finish == FINISH_LENGTH &&
                        !ended->reply.has_text && !s->leaves_room;
    if (only_thought) {
        s->leaves_room = true;
        ended->error.blame = (struct blame){true, EDIT_BIT(EDIT_SMALL_CAP), true};
    }
    if (!resend_prepare(call, ended))
        return false;
    record_close(ended);
    s->subrequest.max_usd -= isnan(s->subrequest.max_usd) ? 0 : attempt_cost(ended).usd;
    struct attempt *next = launch(call, s);
    if (!next)
        return false;
    attempt_free(ended);
    s->attempt = next;
    return true;
}

int64_t subrequest_advance(const struct call *call, int64_t timeout_ms, int64_t now) {
    struct open_subrequest *s = call->subrequest;
    int64_t deadline = subrequest_deadline(call, s->started_at, timeout_ms);
    do {
        if (now < deadline || s->attempt->fetch.wrote_any)
            attempt_advance(s->attempt);
    } while (s->attempt->outcome != OUTCOME_OPEN && now < deadline && ask_again(call));
    /* A caller who is in a hurry must not close the model to the others. */
    s->had_its_time =
        now >= deadline && ((call->caller.deadline_ms == NONE && !call->caller.has_app_time) ||
                            2 * (now - s->started_at) >= timeout_ms * NS_PER_MS);
    return s->attempt->outcome == OUTCOME_OPEN && now < deadline ? deadline : 0;
}

const struct jnode *subrequest_reply(const struct call *call) {
    struct attempt *attempt = call->subrequest->attempt;
    return attempt->outcome == OUTCOME_OK
               ? jdoc_scan(&call->worker->reply_doc, pipeline_whole(attempt))
               : NULL;
}

void subrequest_end(const struct call *call, enum outcome outcome, struct buf *answer) {
    struct open_subrequest *s = call->subrequest;
    if (!s)
        return;
    attempt_end(s->attempt, outcome);
    if (answer && s->attempt->outcome == OUTCOME_OK)
        answer_add_text(API_CHAT, subrequest_reply(call), answer);
    record_close(s->attempt);
    learn_subrequest(s->attempt, s->had_its_time);
    attempt_free(s->attempt);
    free(s);
    *OWN(call, subrequest) = NULL;
    resend_forget(call);
}
