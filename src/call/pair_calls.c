/* A pair's shadow and judge calls: when each may start, and what its answer means. */
#include <math.h>

#include "call/gateway.h"
#include "call/pair_parts.h"
#include "core/api/accept.h"
#include "core/policy/experiment/judging.h"
#include "lib/base/log.h"
#include "lib/base/text.h"

/* Of one experiment, on all loops together. */
enum { AT_ONCE = 16, AT_ONCE_LEAST = 2 };
enum { LOOK_AGAIN_MS = 25 };
enum { JUDGE_OUTPUT_TOKENS = 4096, JUDGE_PROMPT_BYTES = 1024, BYTES_PER_TOKEN_LEAST = 2 };

static const struct experiment *experiment_of(const struct pair *pair) {
    return pair->workflow->experiment;
}

static enum expense expense_of(const struct pair *pair) {
    return pair->step == PAIR_SHADOW ? EXPENSE_SHADOW : EXPENSE_JUDGE;
}

/* Sets the budget of the step's call, and returns the most that it can use. */
static struct estimate plan_call(struct pair *pair) {
    const struct judge *judge = &experiment_of(pair)->judge;
    pair->given = pair->step == PAIR_SHADOW ? pair->budget : judge->budget;
    if (pair->step == PAIR_SHADOW)
        return pair->most;
    budget_make_background(&pair->given);
    pair->given.max_output_tokens = JUDGE_OUTPUT_TOKENS;
    size_t bytes = JUDGE_PROMPT_BYTES + span_of(judge->rubric).len;
    for (int i = 0; i < EXAMPLE_TEXTS; i++)
        bytes += pair->texts[i].len;
    struct request_facts facts = {.max_output_tokens = NONE,
                                  .choices = 1,
                                  .input_tokens = (int64_t)bytes / BYTES_PER_TOKEN_LEAST};
    struct terms terms = {&pair->given, &facts, clock_unix_us() / 1000000, .generates = true};
    return terms_most_of_answer(&terms, &judge->model, 1);
}

/* The answer is one body, and the provider is to keep nothing of it. */
static void write_shadow_body(struct pair *pair, struct buf *out) {
    static const char *const members[] = {"stream", "stream_options"};
    struct jdoc doc = {.max_depth = CONFIG_JSON_DEPTH_MAX, .skip_array_numbers = true};
    const struct jnode *json = jdoc_scan(&doc, buf_span(&pair->body));
    struct span parts[JEDIT_PARTS_MAX];
    struct jedit edit;
    jedit_init(&edit, buf_span(&pair->body), KIB);
    if (json) {
        jedit_remove(&edit, json, members, COUNT(members));
        if (pair->api == API_RESPONSES)
            buf_add_text(jedit_set(&edit, json, "store"), "false");
        if (experiment_of(pair)->judge.model || experiment_of(pair)->examples)
            judging_add_request(&pair->texts[EXAMPLE_REQUEST], json);
    }
    size_t count = json ? jedit_finish(&edit, parts) : 0;
    for (size_t i = 0; i < count; i++)
        buf_add(out, parts[i]);
    out->failed |= !count || pair->texts[EXAMPLE_REQUEST].failed;
    jedit_free(&edit);
    jdoc_free(&doc);
    buf_free(&pair->body);
}

static enum side first_shown(const struct pair *pair) {
    return pair->step == PAIR_JUDGE ? SIDE_BASELINE : SIDE_CANDIDATE;
}

static void write_judge_body(const struct pair *pair, struct buf *out) {
    const struct judge *judge = &experiment_of(pair)->judge;
    const struct buf *answers = &pair->texts[EXAMPLE_BASELINE];
    judging_write_body(
        out, judge->model->upstream_name, judge->rubric, buf_span(&pair->texts[EXAMPLE_REQUEST]),
        buf_span(&answers[first_shown(pair)]), buf_span(&answers[!first_shown(pair)]));
}

static bool open_exchange(struct pair *pair) {
    bool is_shadow = pair->step == PAIR_SHADOW;
    struct buf head = buf_with_limit(4 * MIB), body = buf_with_limit(8 * MIB);
    buf_printf(&head, "POST %.*s HTTP/1.1\r\n%.*s\r\n",
               SPAN_ARG(is_shadow ? buf_span(&pair->target) : SPAN("/v1/chat/completions")),
               SPAN_ARG(buf_span(&pair->headers)));
    if (is_shadow)
        write_shadow_body(pair, &body);
    else
        write_judge_body(pair, &body);
    head.failed |= body.failed;
    pair->item = (struct item){0};
    pair->local = (struct http_local){.origin = &pair->item,
                                      .wake = &pair->wake,
                                      .body = buf_with_limit(pair->worker->output.limit)};
    bool is_open =
        http_server_open_local(pair_list_of(pair->worker)->http, &head, &body, &pair->local);
    buf_free(&head);
    return is_open;
}

/* The estimate of its input may be low, so the call gets a little less than the grant. */
static void hold_to_grant(struct pair *pair, const struct estimate *most) {
    int64_t nanos = MAX(pair->grant.amount - most->input_cost / 2, 0);
    pair->given.max_cost_usd = fmin(pair->given.max_cost_usd, (double)nanos / NANOS_PER_USD);
}

static void start_call(struct pair *pair) {
    char name[IDENTIFIER_MAX + 1];
    bool is_shadow = pair->step == PAIR_SHADOW;
    snprintf(name, sizeof name, "%.*s (%s)",
             SPAN_ARG(text_clip(span_of(pair->workflow->name), IDENTIFIER_MAX - 16)),
             is_shadow ? "shadow" : "judge");
    pair->has_begun = pair->is_open = true;
    gateway_start_own_call(
        pair->worker, pair->local.exchange, is_shadow ? pair->api : API_CHAT,
        &(struct own_call){pair->state, pair->workflow, span_of(name), &pair->given});
}

/* A shadow call's checks count without the judge. */
static void give_up(struct pair *pair) {
    pair->step = pair->step == PAIR_SHADOW ? PAIR_DROPPED : PAIR_DONE;
    pair_end(pair);
}

/* False if it has to wait for money. */
static bool try_to_start(struct pair *pair) {
    struct estimate most = plan_call(pair);
    int64_t id = experiment_of(pair)->id;
    pair->grant = experiments_reserve(pair_board(pair), id, expense_of(pair),
                                      most.is_free ? 0 : most.cost + most.input_cost / 2);
    if (pair->grant.answer == GRANT_WAIT)
        return false;
    if (pair->grant.answer == GRANT_PART)
        hold_to_grant(pair, &most);
    if (pair->grant.answer != GRANT_NONE && open_exchange(pair)) {
        start_call(pair);
        return true;
    }
    experiments_settle(pair_board(pair), id, expense_of(pair), pair->grant, NONE, false);
    give_up(pair);
    return true;
}

static struct admission *admission_of(const struct pair *pair) {
    const struct model *judge = experiment_of(pair)->judge.model;
    return pair->state->admissions[pair->step == PAIR_SHADOW ? pair->model_index : judge->index];
}

/* With one call at most in a queue, the pairs do not look like load to a pressure rule. */
static bool has_room(const struct pair_list *list, const struct pair *next) {
    size_t begun = 0;
    LIST_EACH(link, &list->pairs) {
        const struct pair *pair = CONTAINER_OF(link, struct pair, link);
        if (pair->point.experiment != next->point.experiment)
            continue;
        if (!pair->has_begun) /* they begin in order */
            break;
        if (pair->is_open && !pair->item.was_sent)
            return false;
        begun++;
    }
    size_t most = MAX(AT_ONCE / pair_board(next)->loop_count, AT_ONCE_LEAST);
    return (next->has_begun || begun < most) &&
           admission_has_spare_room(admission_of(next), clock_now());
}

static bool is_among(int64_t id, const int64_t *ids, size_t count) {
    while (count && ids[count - 1] != id)
        count--;
    return count > 0;
}

/* One call a turn, which then runs first, and so has been sent or queued by the next. */
static void start_next(struct task *task) {
    struct pair_list *list = CONTAINER_OF(task, struct pair_list, task);
    int64_t waiting[64]; /* experiments */
    size_t count = 0;
    LIST_EACH(link, &list->pairs) {
        struct pair *pair = CONTAINER_OF(link, struct pair, link);
        struct loop *loop = pair->worker->loop;
        if (pair->is_open || is_among(pair->point.experiment, waiting, count))
            continue;
        if (has_room(list, pair) && try_to_start(pair)) {
            loop_post(loop, task);
            return;
        }
        timer_wake_by(loop, &list->timer, clock_after_ms(clock_now(), LOOK_AGAIN_MS));
        waiting[count++] = pair->point.experiment;
        if (count == COUNT(waiting))
            return;
    }
}

static bool take_scores(struct pair *pair) {
    struct buf text = buf_with_limit(MIB);
    double scores[SIDE_COUNT];
    answer_add_text(API_CHAT, jdoc_scan(&pair->worker->reply_doc, buf_span(&pair->local.body)),
                    &text);
    bool is_read = !text.failed && judging_read_scores(buf_span(&text), scores);
    buf_free(&text);
    for (int place = 0; is_read && place < SIDE_COUNT; place++)
        pair->judged[place ? !first_shown(pair) : first_shown(pair)] += scores[place] / 2;
    return is_read;
}

static void explain_silence(const struct pair *pair) {
    static _Atomic int64_t logged_at;
    const char *code = pair->item.error_code;
    if (pair->local.status && log_is_due(&logged_at))
        log_line(LOG_WARNING, "workflow \"%s\": the judge gave no scores for a pair: %s",
                 pair->workflow->name, *code ? code : "its answer is not of the form asked for");
}

static enum pair_step step_after(struct pair *pair) {
    bool has_answer = pair->local.status == 200 && !pair->local.body.failed;
    if (pair->step == PAIR_SHADOW) {
        if (has_answer)
            pair_note_answer(pair, pair->shadow_side, buf_span(&pair->local.body));
        return !pair->point.scores.sides[pair->shadow_side].calls ? PAIR_DROPPED
               : experiment_of(pair)->judge.model && pair->has_answer[SIDE_BASELINE] &&
                       pair->has_answer[SIDE_CANDIDATE]
                   ? PAIR_JUDGE
                   : PAIR_DONE;
    }
    bool has_scores = has_answer && take_scores(pair);
    if (!has_scores)
        explain_silence(pair);
    if (has_scores && pair->step == PAIR_JUDGE)
        return PAIR_JUDGE_SWAPPED;
    for (int side = 0; has_scores && side < SIDE_COUNT; side++)
        pair->point.scores.sides[side].of[CRITERION_JUDGE] = (struct scores){1, pair->judged[side]};
    return PAIR_DONE;
}

static void settle(struct pair *pair, int64_t cost, bool fell_short) {
    experiments_settle(pair_board(pair), experiment_of(pair)->id, expense_of(pair), pair->grant,
                       cost, fell_short);
    pair->grant = (struct grant){GRANT_NONE, 0};
}

void pair_take_ending(const struct call *call, const struct call_result *result) {
    struct pair *pair = CONTAINER_OF(call->http->origin, struct pair, item);
    bool fell_short =
        pair->grant.answer == GRANT_PART && ((result->degraded & DEGRADED_BIT(DEGRADED_COST)) ||
                                             (call->ending.missed & BUDGET_BIT(BUDGET_COST)));
    settle(pair, isnan(result->cost_usd) ? NONE : quota_nanos(result->cost_usd), fell_short);
    if (pair->step == PAIR_SHADOW &&
        (!pair_note_side(pair, pair->shadow_side, call, result) || fell_short))
        pair->point.scores.sides[pair->shadow_side].calls = 0;
}

static void end_call(struct pair *pair) {
    if (pair->grant.answer != GRANT_NONE) /* there was no memory for the call */
        settle(pair, NONE, false);
    pair->step = step_after(pair);
    pair->is_open = false;
    buf_free(&pair->local.body);
    config_release(pair->item.config);
    task_cancel(&pair->wake);
    worker_trim(pair->worker);
}

static void wake(struct task *task) {
    struct pair *pair = CONTAINER_OF(task, struct pair, wake);
    struct http_exchange *exchange = pair->local.exchange;
    if (exchange) {
        if (http_exchange_is_draining(exchange) && !http_exchange_is_gone(exchange))
            http_exchange_abort(exchange);
        return;
    }
    end_call(pair);
    if (!http_server_is_draining(pair_list_of(pair->worker)->http))
        loop_post(pair->worker->loop, &pair_list_of(pair->worker)->task);
    if (pair->step >= PAIR_DONE)
        pair_end(pair);
}

void pair_queue(struct pair *pair) {
    struct pair_list *list = pair_list_of(pair->worker);
    pair->wake.run = wake;
    list->task.run = start_next;
    list->timer.wake = &list->task;
    list_append(&list->pairs, &pair->link);
    loop_post(pair->worker->loop, &list->task);
}

void pairs_abandon(struct worker *worker) {
    if (!worker->state->commons->experiments)
        return;
    struct pair_list *list = pair_list_of(worker);
    LIST_EACH(link, &list->pairs) {
        struct pair *pair = CONTAINER_OF(link, struct pair, link);
        if (pair->is_open)
            end_call(pair);
        pair_end(pair);
    }
    timer_stop(worker->loop, &list->timer);
    task_cancel(&list->task);
}
