#include "call/attempts/engine_request.h"



static const struct engine {
    bool continues, continues_completions; /* Ollama puts a completion's prompt in its template */
    enum last_turn last_turn;              /* unless it shows its templates */
    enum running_counts counts;
    enum { NO_PRIORITY, LOW_FIRST, HIGH_FIRST } priority;
} engines[KIND_COUNT] = {
    [KIND_VLLM] = {true, true, LAST_TURN_TRIMMED, COUNTS_IN_USAGE, LOW_FIRST},
    [KIND_SGLANG] = {true, true, LAST_TURN_OPEN, COUNTS_IN_USAGE, HIGH_FIRST},
    [KIND_LLAMACPP] = {true, true, LAST_TURN_TRIMMED, COUNTS_IN_TIMINGS, NO_PRIORITY},
    [KIND_OLLAMA] = {true, false, LAST_TURN_UNKNOWN, COUNTS_NONE, NO_PRIORITY},
};

static const struct engine *engine_of(const struct target *target) {
    return &engines[target->model->upstream->kind];
}

static struct engine_traits *traits_of(const struct call *call, const struct target *target) {
    return &call->state->upstreams[target->model->upstream->index]->engine;
}

static bool may_ask_for_usage(const struct call *call, const struct model *model) {
    return model->upstream->stream_usage &&
           !(resend_without(call, model) & (EDIT_BIT(EDIT_STREAM) | EDIT_BIT(EDIT_USAGE)));
}

struct engine_plan engine_plan_of(const struct call *call, const struct target *target,
                                  enum api api, const struct jnode *body) {
    const struct upstream *upstream = target->model->upstream;
    const struct engine *engine = engine_of(target);
    bool is_scheduled = upstream->concurrency == CONCURRENCY_AUTO;
    if (!kind_traits[upstream->kind].is_engine || call->counting ||
        !(is_scheduled || (call->budget.resume && call->request.facts.stream)))
        return (struct engine_plan){0};
    enum leeway leeway = continuation_leeway(api, body);
    bool adds_stream = !call->streams && leeway && may_ask_for_usage(call, target->model);
    return (struct engine_plan){
        adds_stream, (adds_stream || call->streams) && leeway == LEEWAY_CONTINUE &&
                         (api == API_CHAT ? engine->continues : engine->continues_completions)};
}

enum last_turn engine_last_turn(const struct call *call, const struct target *target,
                                enum api api) {
    const struct model *model = target->model;
    struct engine_traits *traits = traits_of(call, target);
    if (api == API_COMPLETIONS)
        return LAST_TURN_OPEN;
    if (!traits->shows_templates)
        return engine_of(target)->last_turn;
    return engine_traits_last_turn(
        traits, model->name ? span_of(model->upstream_name) : call->request.model, target->replica,
        clock_now());
}

void engine_note_event(const struct attempt *attempt, const struct jnode *event) {
    if (jnode_is(jnode_get(event, "system_fingerprint"), "fp_ollama"))
        traits_of(attempt->call, &attempt->target)->shows_templates = true;
}
