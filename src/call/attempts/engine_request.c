#include "call/attempts/engine_request.h"

/* SGLang preempts for a priority that is 10 ahead. */
enum { PRIORITY_GAP = 100 };

static const struct engine {
    bool continues, continues_completions; /* Ollama puts a completion's prompt in its template */
    enum last_turn last_turn;              /* unless it shows its templates */
    enum running_counts counts;
    enum { NO_PRIORITY, LOW_FIRST, HIGH_FIRST } priority;
} engines[KIND_COUNT] = {
    [KIND_VLLM] = {true, true, LAST_TURN_TRIMMED, COUNTS_IN_USAGE, LOW_FIRST},
    [KIND_SGLANG] = {true, true, LAST_TURN_OPEN, COUNTS_IN_USAGE, HIGH_FIRST},
    [KIND_LLAMACPP] = {true, true, LAST_TURN_TRIMMED, COUNTS_IN_TIMINGS, NO_PRIORITY},
    [KIND_OLLAMA] = {true, false, LAST_TURN_UNKNOWN, COUNTS_IN_LOGPROBS, NO_PRIORITY},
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
        !(is_scheduled || (call->budget->resume && call->request.facts.stream)))
        return (struct engine_plan){0};
    enum leeway leeway = continuation_leeway(api, body);
    /* The scheduler must know of the stream before there is a translation to judge. */
    bool adds_stream =
        !call->streams && api == call->api && leeway && may_ask_for_usage(call, target->model);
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
        traits, model->upstream_name ? span_of(model->upstream_name) : call->request.model,
        target->replica, clock_now());
}

void engine_note_event(const struct attempt *attempt, const struct jnode *event) {
    if (jnode_is(jnode_get(event, "system_fingerprint"), "fp_ollama"))
        traits_of(attempt->call, &attempt->target)->shows_templates = true;
}

/* NAN to leave the request alone. A caller's own priority stands, unless it would put background
 * work ahead. Where low comes first, the foreground has the engine's default. */
static double priority_for(const struct call *call, const struct target *target, enum api api,
                           const struct jnode *body) {
    const struct engine *engine = engine_of(target);
    if (!engine->priority || api == API_MESSAGES || call->counting || call->compacts ||
        resend_without(call, target->model) & EDIT_BIT(EDIT_PRIORITY))
        return NAN;
    bool is_low_first =
        engine->priority == LOW_FIRST || traits_of(call, target)->low_priority_first;
    static const char *const name[] = {"priority"};
    const struct jnode *value;
    double own = jnode_pick(body, name, 1, &value) ? NAN : jnode_number(value);
    if (call->budget->class == CLASS_BACKGROUND)
        return is_low_first ? (own >= PRIORITY_GAP ? NAN : PRIORITY_GAP) : (own <= 0 ? NAN : 0);
    if (!isnan(own) || engine->priority == LOW_FIRST)
        return NAN;
    return is_low_first ? 0 : PRIORITY_GAP; /* SGLang puts a request without one last */
}

static struct buf joined(const struct span *parts, size_t count) {
    size_t len = 0;
    for (size_t i = 0; i < count; i++)
        len += parts[i].len;
    struct buf whole = buf_with_limit(len + 1);
    for (size_t i = 0; i < count; i++)
        buf_add(&whole, parts[i]);
    whole.failed |= count == 0;
    return whole;
}

static const struct jnode *scan(const struct call *call, const struct buf *text) {
    return text->failed ? NULL : jdoc_scan(&call->worker->reply_doc, buf_span(text));
}

/* An engine takes the last, where a caller has sent several. */
static void set_priority(const struct jnode *body, int64_t priority, struct jedit *edit) {
    const struct jnode *last = NULL;
    JNODE_EACH_KEY(key, body)
        last = jnode_is(key, "priority") ? jnode_value(key) : last;
    buf_add_int(last ? jedit_replace(edit, last) : jedit_set(edit, body, "priority"), priority);
}

struct changes {
    double priority;
    bool asks_for_usage, adds_stream;
    enum running_counts counts;
    struct partial *partial; /* the answer's, or NULL */
};

static void write_changes(const struct call *call, const struct target *target,
                          const struct changes *changes, const struct jnode *body,
                          struct outgoing *outgoing, struct jedit *edit) {
    struct partial *partial = changes->partial;
    if (!isnan(changes->priority)) {
        set_priority(body, (int64_t)changes->priority, edit);
        outgoing->edits |= EDIT_BIT(EDIT_PRIORITY);
    }
    enum running_counts counts = COUNTS_NONE;
    if (changes->asks_for_usage) {
        counts = continuation_ask_for_counts(body, changes->counts, edit);
        outgoing->edits |= EDIT_BIT(EDIT_USAGE);
    }
    if (partial)
        partial->counts = counts;
    if (changes->adds_stream) {
        outgoing->edits |= EDIT_BIT(EDIT_STREAM);
        outgoing->streams = true;
    }
    if (target->continues)
        continuation_edit(partial, body, target->model->upstream->kind,
                          engine_last_turn(call, target, outgoing->api) != LAST_TURN_OPEN, edit);
}

static struct outgoing *change(const struct call *call, const struct target *target,
                               const struct changes *changes, struct outgoing *outgoing) {
    struct buf text = joined(outgoing->parts + 1, outgoing->part_count - 1);
    const struct jnode *body = scan(call, &text);
    struct span parts[JEDIT_PARTS_MAX];
    struct jedit edit;
    /* Escaping may make a byte six. */
    jedit_init(&edit, buf_span(&text),
               KIB + (target->continues ? 6 * changes->partial->text.len : 0));
    /* A model's API may change as pacer learns of its routes, but not in mid-answer. */
    body = target->continues && outgoing->api != changes->partial->api ? NULL : body;
    if (body)
        write_changes(call, target, changes, body, outgoing, &edit);
    struct buf changed = joined(parts, body ? jedit_finish(&edit, parts) : 0);
    jedit_free(&edit);
    buf_free(&text);
    return outgoing_with_body(call, target, outgoing, &changed);
}

/* pacer's own edits change nothing that is judged here, but a translation does. */
static const struct jnode *body_to_judge(const struct call *call, const struct outgoing *outgoing,
                                         struct buf *translated) {
    if (outgoing->api == call->api)
        return call_request_json(call);
    *translated = joined(outgoing->parts + 1, outgoing->part_count - 1);
    return scan(call, translated);
}

/* Where an event holds one token, counts tell nothing new. They are then left out if they cost: a
 * foreground stream a rewrite of each event, or the engine its probabilities. */
static enum running_counts counts_for(const struct call *call, const struct target *target,
                                      const struct jnode *body) {
    enum running_counts counts = engine_of(target)->counts;
    bool is_relayed_as_is = call->streams && !target->continues &&
                            call->budget->class != CLASS_BACKGROUND && !call->budget->resume;
    bool is_costly =
        counts == COUNTS_IN_LOGPROBS || (counts == COUNTS_IN_TIMINGS && is_relayed_as_is);
    if (!may_ask_for_usage(call, target->model) ||
        (is_costly && !continuation_may_join_tokens(body)))
        return COUNTS_NONE;
    return counts;
}

struct outgoing *engine_request_fit(const struct call *call, const struct target *target,
                                    struct outgoing *outgoing, struct partial **partial) {
    const struct model *model = target->model;
    *partial = NULL;
    if (!kind_traits[model->upstream->kind].is_engine)
        return outgoing;
    struct buf translated = {0};
    const struct jnode *body = body_to_judge(call, outgoing, &translated);
    struct engine_plan plan = engine_plan_of(call, target, outgoing->api, body);
    /* An answer that began as a stream goes on as one. */
    bool adds_stream = plan.adds_stream || (target->continues && !outgoing->streams);
    /* The text of an attempt that repeats an answer would lag behind what the client has. */
    if (plan.keeps_text && !target->continues && target->reason != REASON_RESUME) {
        int64_t cap = continuation_cap(outgoing->api, model->upstream->kind, body);
        *partial = partial_new(outgoing->api, tighter_limit(cap, outgoing->output_cap),
                               (size_t)call->config->limits.event);
    }
    struct changes changes = {priority_for(call, target, outgoing->api, body),
                              .adds_stream = adds_stream,
                              .partial = target->continues ? call->attempt->partial : *partial};
    changes.counts = changes.partial ? counts_for(call, target, body) : COUNTS_NONE;
    changes.asks_for_usage = adds_stream || changes.counts;
    buf_free(&translated);
    return !isnan(changes.priority) || changes.asks_for_usage || target->continues
               ? change(call, target, &changes, outgoing)
               : outgoing;
}
