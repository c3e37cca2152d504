#include "gateway/errand.h"

#include <inttypes.h>

#include "dialect/accept.h"
#include "gateway/queue.h"
#include "json/write.h"

static void write_request(const struct errand *errand, enum route route, struct buf *body) {
    enum kind kind = errand->model->upstream->kind;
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
               kind == KIND_OPENAI || kind == KIND_AZURE ? "max_completion_tokens" : "max_tokens",
               errand->max_tokens);
    buf_add_text(body,
                 has_system ? "\"system\":" : "\"messages\":[{\"role\":\"system\",\"content\":");
    jwrite_string(body, errand->instruction);
    buf_add_text(body, has_system ? ",\"messages\":[" : "},");
    buf_add_text(body, "{\"role\":\"user\",\"content\":");
    jwrite_string(body, errand->text);
    buf_add_text(body, "}]}");
}

static bool is_affordable(const struct errand *errand, const struct outgoing *outgoing) {
    struct purse purse = {.limit_usd = errand->max_usd};
    struct purchase purchase = {outgoing->input_tokens, errand->max_tokens > 0, errand->max_tokens};
    return cost_fit(&purse, &errand->model->price, &purchase, &(struct exposure){0}) &&
           purchase.cap == errand->max_tokens;
}

bool errand_start(struct call *call, const struct errand *errand) {
    const struct upstream *upstream = errand->model->upstream;
    enum route route = upstream->routes & ROUTE_BIT(ROUTE_CHAT) ? ROUTE_CHAT : ROUTE_MESSAGES;
    if (errand->reason == REASON_EMBED)
        route = ROUTE_EMBEDDINGS;
    struct candidate candidate = {.model = errand->model};
    struct target target;
    if (!errand->text.len ||
        !plan_same_model(call, &candidate, errand->reason, clock_now(), &target))
        return false;
    target.candidate = NULL;
    target.replicas = UINT64_C(1) << target.replica;
    struct buf body = buf_with_limit(6 * errand->text.len + 4 * KIB);
    write_request(errand, route, &body);
    struct outgoing *outgoing = outgoing_of_own(call, &target, route, &body);
    if (outgoing && is_affordable(errand, outgoing) && queue_try(call, &target, clock_now()))
        call->errand = attempt_new(call, &target, outgoing);
    else
        outgoing_free(outgoing);
    return call->errand != NULL;
}

int64_t errand_deadline(const struct call *call, int64_t started_at, int64_t timeout_ms) {
    const struct budget *budget = &call->budget;
    int64_t target_ms = tighter_limit(budget->max_total_ms,
                                      call->trace.upstream_stream ? budget->max_ttft_ms : NONE);
    int64_t left = clock_after_ms(call->zero, target_ms) - started_at;
    return started_at + MIN(timeout_ms * NS_PER_MS, left / 3);
}

int64_t errand_advance(struct call *call, int64_t timeout_ms, int64_t now) {
    struct attempt *attempt = call->errand;
    int64_t deadline = errand_deadline(call, attempt->started_at, timeout_ms);
    if (now < deadline || attempt->fetch.wrote_any)
        attempt_advance(attempt);
    return attempt->outcome == OUTCOME_OPEN && now < deadline ? deadline : 0;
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
    attempt_free(attempt);
    call->errand = NULL;
}
