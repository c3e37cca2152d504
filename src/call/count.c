#include "call/count.h"

#include <math.h>
#include <stdlib.h>

#include "call/call.h"
#include "call/response/deliver.h"
#include "core/api/prompt_mix.h"
#include "core/api/translate/translator.h"
#include "core/tokens/tokenizer.h"

/* Of the calls that are far from every limit, one in this many is sampled for calibration. */
enum { LESSON_EVERY = 32 };

struct long_count {
    struct offload_task offload;
    enum api api;
    struct counter counter;
    struct request_facts facts;
    struct span body, instructions; /* in `text` */
    char text[];
};

static struct span instructions_of(const struct call *call) {
    return api_has_conversation(call->api) ? span_of(call->budget->instructions) : SPAN_NONE;
}

static const struct model *first_model(const struct call *call) {
    return call->budget->model_count ? call->budget->models[0]
                                     : config_model(call->config, call->request.model);
}

/* Whether an input of `most` tokens would be refused or packed, or would lower the output cap. */
static bool may_bind(const struct call *call, const struct model *model, int64_t most) {
    const struct budget *budget = call->budget;
    int64_t own_cap = tighter_limit(budget->max_output_tokens, model->max_output_tokens);
    int64_t room_for_answer = own_cap == NONE ? call->request.facts.max_output_tokens : own_cap;
    bool context_matters = !model->context_is_listed || budget->model_count > 1 ||
                           budget->on_oversize == OVERSIZE_PACK;
    if (model->context_tokens != NONE && context_matters &&
        most + MAX(room_for_answer, 0) > model->context_tokens)
        return true;
    if (isnan(budget->max_cost_usd))
        return false;
    int64_t cap =
        !call_generates(call) ? 0 : tighter_limit(own_cap, call->request.facts.max_output_tokens);
    int64_t output = MIN(cap, INT32_MAX) * MIN(call->request.facts.choices, INT32_MAX);
    return cap == NONE || call_cost_estimate(call, model, most, output) > budget->max_cost_usd;
}

/* JSON takes more bytes around a message than a chat template takes tokens, so bytes are a bound.
 */
static bool is_near_a_limit(const struct call *call, const struct model *first, size_t bytes) {
    const struct budget *budget = call->budget;
    int64_t most = tokenizer_bound(first->tokenizer, bytes);
    bool near = (budget->max_input_tokens != NONE && most > budget->max_input_tokens) ||
                may_bind(call, first, most);
    for (size_t i = 1; i < budget->model_count && !near; i++)
        near = may_bind(call, budget->models[i], most);
    return near;
}

static struct counter counter_for(const struct call *call, const struct model *model,
                                  const struct script_mix *mix) {
    return (struct counter){model->tokenizer, health_per_mille(call_health(call, model), mix)};
}

struct counter count_counter(const struct call *call) {
    const struct model *model = first_model(call);
    if (!model)
        return (struct counter){0};
    struct script_mix mix = prompt_mix(call_request_json(call));
    return counter_for(call, model, &mix);
}

static void add_size(struct request_facts *facts, int64_t size) {
    facts->input_tokens += estimate_tokens(size);
    facts->longest_input_tokens += estimate_tokens(size);
}

static void count_exactly(enum api api, const struct jnode *body, struct span instructions,
                          const struct counter *counter, struct request_facts *facts) {
    if (!body) /* out of memory, so the estimate stands */
        return;
    request_count(api, body, counter, facts);
    add_size(facts, counter_text(counter, instructions));
}

static void work(struct offload_task *offload) {
    struct long_count *count = CONTAINER_OF(offload, struct long_count, offload);
    struct jdoc doc = {.max_depth = CONFIG_JSON_DEPTH_MAX, .skip_array_numbers = true};
    count_exactly(count->api, jdoc_scan(&doc, count->body), count->instructions, &count->counter,
                  &count->facts);
    jdoc_free(&doc);
}

static void discard(struct offload_task *offload) {
    free(CONTAINER_OF(offload, struct long_count, offload));
}

/* Where that cannot be done, the estimate stands. */
static void start_long_count(const struct call *call, struct counter counter,
                             struct span instructions) {
    struct span body = call->request.body;
    struct long_count *count = malloc(sizeof *count + body.len + instructions.len);
    if (!count)
        return;
    *count = (struct long_count){
        .offload = {.work = work, .discard = discard, .bytes = body.len + instructions.len},
        .api = call->api,
        .counter = counter,
        .facts = call->request.facts,
        .body = {count->text, body.len},
        .instructions = {count->text + body.len, instructions.len}};
    memcpy(count->text, body.at, body.len);
    if (instructions.len)
        memcpy(count->text + body.len, instructions.at, instructions.len);
    if (offload_start(&count->offload, call->worker->loop, call->task))
        OWN(call, count)->offload = &count->offload;
    else
        free(count);
}

static void finish_long_count(const struct call *call) {
    const struct long_count *count = CONTAINER_OF(call->count.offload, struct long_count, offload);
    call_request_set_facts(call, &count->facts);
    offload_release(call->count.offload);
    OWN(call, count)->offload = NULL;
}

static void prepare_lesson(const struct call *call) {
    const struct request_facts *facts = &call->request.facts;
    bool reports_more_than_text =
        facts->has_media || facts->has_token_ids || facts->pins.any || facts->hosted_tools;
    OWN(call, count)->lesson =
        (struct lesson){.mix = prompt_mix(call_request_json(call)),
                        .estimated = reports_more_than_text ? 0 : facts->input_tokens,
                        .has_tools = facts->has_tools};
}

static void calibrate(struct request_facts *facts, const struct counter *counter) {
    if (facts->has_token_ids)
        return;
    facts->input_tokens = counter_scale(counter, facts->input_tokens);
    facts->longest_input_tokens = counter_scale(counter, facts->longest_input_tokens);
}

static void begin(const struct call *call) {
    struct span instructions = instructions_of(call);
    size_t bytes = call->request.body.len + instructions.len;
    const struct model *model = first_model(call);
    struct request_facts facts = call->request.facts;
    add_size(&facts, estimate_text(instructions));
    call_request_set_facts(call, &facts);
    if (call->counting || !model || !model->name) /* unlisted models differ, but share one record */
        return;
    bool is_near = is_near_a_limit(call, model, bytes);
    if (is_near || random_next(&call->worker->random) % LESSON_EVERY == 0)
        prepare_lesson(call);
    if (!is_near)
        return;
    struct counter counter = counter_for(call, model, &call->count.lesson.mix);
    bool is_quick = counter_is_quick(&counter, bytes);
    calibrate(&facts, &counter);
    if (is_quick && counter_is_exact(&counter))
        count_exactly(call->api, call_request_json(call), instructions, &counter, &facts);
    call_request_set_facts(call, &facts);
    if (!is_quick)
        start_long_count(call, counter, instructions);
}

bool count_input(const struct call *call) {
    if (!call->count.has_begun)
        begin(call);
    OWN(call, count)->has_begun = true;
    if (call->count.offload && call->count.offload->done)
        finish_long_count(call);
    return !call->count.offload;
}

void count_adopt(const struct call *call, struct request_facts facts, int64_t instructions_size,
                 int64_t estimated) {
    add_size(&facts, instructions_size);
    call_request_set_facts(call, &facts);
    if (call->count.lesson.estimated)
        prepare_lesson(call);
    if (call->count.lesson.estimated)
        OWN(call, count)->lesson.estimated =
            estimated + estimate_tokens(estimate_text(instructions_of(call)));
}

bool count_answer(const struct call *call, int64_t now) {
    const struct model *model = call->plan.counted_model;
    if (!model || (call->attempt && call->attempt->error.class == ERROR_CALLER &&
                   call->attempt->outcome == OUTCOME_REFUSED))
        return false;
    const struct jnode *json = call_request_json(call);
    struct script_mix mix = prompt_mix(json);
    struct counter counter = counter_for(call, model, &mix);
    struct request_facts facts = call->request.facts;
    calibrate(&facts, &counter);
    if (counter_is_exact(&counter) && counter_is_quick(&counter, call->request.body.len))
        count_exactly(call->api, json, instructions_of(call), &counter, &facts);
    struct buf *answer = &call->worker->output;
    buf_clear(answer);
    codecs[call->api]->writer->count(answer, facts.input_tokens);
    struct answer_labels labels = call_labels(call);
    labels.model = call_model_name(call, model);
    if (!answer->failed)
        deliver_ready_answer(call, buf_span(answer), labels, now);
    return !answer->failed;
}

void count_learn(const struct attempt *attempt) {
    const struct call *call = attempt->call;
    bool sent_the_request = attempt->target.candidate && attempt->target.reason != REASON_RESUME;
    if (!call->count.lesson.estimated || !sent_the_request || attempt->reply.usage.input <= 0 ||
        attempt->reply.billing.passes)
        return;
    struct lesson lesson = call->count.lesson;
    lesson.reported = attempt->reply.usage.input;
    health_note_usage(call_health(call, attempt->model), &lesson);
}
