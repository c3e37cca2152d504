#include "core/trace/app_span.h"

#include "lib/base/text.h"

enum { NAME_MAX_BYTES = 128 };
#define OLDEST_US (7 * INT64_C(86400000000))
/* Below every request id of this century, so that a step's id says nothing of when it was. */
#define PART_IDS (INT64_C(1) << 59)

const char *const span_attribute_names[ATTRIBUTE_COUNT] = {
    [ATTRIBUTE_OPERATION] = "gen_ai.operation.name",
    [ATTRIBUTE_TOOL] = "gen_ai.tool.name",
    [ATTRIBUTE_DATA_SOURCE] = "gen_ai.data_source.id",
    [ATTRIBUTE_OPENINFERENCE_KIND] = "openinference.span.kind",
    [ATTRIBUTE_OPENINFERENCE_TOOL] = "tool.name",
    [ATTRIBUTE_TRACELOOP_KIND] = "traceloop.span.kind",
    [ATTRIBUTE_TRACELOOP_NAME] = "traceloop.entity.name",
    [ATTRIBUTE_LANGSMITH_KIND] = "langsmith.span.kind",
    [ATTRIBUTE_VERCEL_TOOL] = "ai.toolCall.name",
    [ATTRIBUTE_DATABASE] = "db.system.name",
    [ATTRIBUTE_OLD_DATABASE] = "db.system",
    [ATTRIBUTE_ERROR] = "error.type",
    [ATTRIBUTE_TENANT] = "pacer.tenant",
    [ATTRIBUTE_OWN_STEP] = "pacer.step.kind"};

#define VECTOR_STORES "chroma|chromadb|lancedb|marqo|milvus|pinecone|qdrant|weaviate"

/* The first row that fits tells what a span is. TIME_MODEL stands for all that is no step. */
static const struct convention {
    enum span_attribute attribute;
    const char *values; /* NULL for any */
    enum run_time time;
    enum span_attribute name; /* ATTRIBUTE_TOOL is the default too */
    bool only_reads;          /* the span's name must say that it searches */
} conventions[] = {
    {ATTRIBUTE_OWN_STEP, NULL, TIME_MODEL, .name = ATTRIBUTE_TOOL},
    /* OpenTelemetry's GenAI conventions */
    {ATTRIBUTE_OPERATION, "execute_tool", TIME_TOOL, .name = ATTRIBUTE_TOOL},
    {ATTRIBUTE_OPERATION, "retrieval|retrieve|search_memory", TIME_RETRIEVAL,
     .name = ATTRIBUTE_DATA_SOURCE},
    /* OpenInference */
    {ATTRIBUTE_OPENINFERENCE_KIND, "tool", TIME_TOOL, .name = ATTRIBUTE_OPENINFERENCE_TOOL},
    {ATTRIBUTE_OPENINFERENCE_KIND, "retriever|reranker", TIME_RETRIEVAL,
     .name = ATTRIBUTE_DATA_SOURCE},
    {ATTRIBUTE_OPENINFERENCE_KIND, "guardrail", TIME_VALIDATION, .name = ATTRIBUTE_TOOL},
    /* OpenLLMetry */
    {ATTRIBUTE_TRACELOOP_KIND, "tool", TIME_TOOL, .name = ATTRIBUTE_TRACELOOP_NAME},
    {ATTRIBUTE_DATABASE, VECTOR_STORES, TIME_RETRIEVAL, ATTRIBUTE_DATA_SOURCE, true},
    {ATTRIBUTE_OLD_DATABASE, VECTOR_STORES, TIME_RETRIEVAL, ATTRIBUTE_DATA_SOURCE, true},
    /* LangSmith, and Vercel's AI SDK */
    {ATTRIBUTE_LANGSMITH_KIND, "tool", TIME_TOOL, .name = ATTRIBUTE_TOOL},
    {ATTRIBUTE_LANGSMITH_KIND, "retriever", TIME_RETRIEVAL, .name = ATTRIBUTE_DATA_SOURCE},
    {ATTRIBUTE_VERCEL_TOOL, NULL, TIME_TOOL, .name = ATTRIBUTE_VERCEL_TOOL},
    /* Older instrumentations, and apps' own spans, name a tool or a source and no operation. */
    {ATTRIBUTE_OPERATION, NULL, TIME_MODEL, .name = ATTRIBUTE_TOOL},
    {ATTRIBUTE_TOOL, NULL, TIME_TOOL, .name = ATTRIBUTE_TOOL},
    {ATTRIBUTE_DATA_SOURCE, NULL, TIME_RETRIEVAL, .name = ATTRIBUTE_DATA_SOURCE},
};

static bool fits(const struct convention *c, struct span value, struct span name) {
    return value.len && (!c->values || span_choice(value, c->values) != NONE) &&
           (!c->only_reads || span_contains(name, "query") || span_contains(name, "search"));
}

/* For want of attributes it goes by the name, which the GenAI conventions begin with the operation.
 */
static const struct convention *convention_of(const struct app_span *span) {
    const struct convention *end = conventions + COUNT(conventions);
    for (const struct convention *c = conventions; c < end; c++)
        if (fits(c, span->attributes[c->attribute], span->name))
            return c->time == TIME_MODEL ? NULL : c;
    struct span rest = span->name, operation = rest.len ? span_cut(&rest, ' ') : rest;
    for (const struct convention *c = conventions; c < end; c++)
        if (c->attribute == ATTRIBUTE_OPERATION && c->values && fits(c, operation, span->name))
            return c;
    return NULL;
}

/* A span's own name may hold a user's text, so it is kept only where it is a single word. */
static struct span name_of(const struct app_span *span, const struct convention *convention) {
    struct span name = span->attributes[convention->name];
    if (!name.len && convention->time == TIME_TOOL)
        name = span->attributes[ATTRIBUTE_TOOL];
    if (name.len <= NAME_MAX_BYTES && text_is_identifier(name))
        return name;
    name = span->name;
    if (span_starts(name, "execute_tool "))
        name = span_after(name, strlen("execute_tool "));
    else if (span_ends(name, ".tool"))
        name.len -= strlen(".tool");
    return name.len <= NAME_MAX_BYTES && span_is_word(name, "_-.")
               ? name
               : span_of(run_time_names[convention->time]);
}

static bool is_id(struct span bytes, size_t len) {
    static const char zeros[TRACE_ID_BYTES];
    return bytes.len == len && memcmp(bytes.at, zeros, len) != 0;
}

static int64_t part_id_of(const struct app_span *span, struct span id) {
    char both[TRACE_ID_BYTES + SPAN_ID_BYTES];
    memcpy(mempcpy(both, span->trace_id.at, TRACE_ID_BYTES), id.at, SPAN_ID_BYTES);
    return PART_IDS + (int64_t)(span_hash((struct span){both, sizeof both}) % PART_IDS);
}

static const char *problem_of(const struct app_span *span, int64_t now_us) {
    if (!is_id(span->trace_id, TRACE_ID_BYTES) || !is_id(span->id, SPAN_ID_BYTES))
        return "a span needs a trace id of 16 bytes and a span id of 8, neither all zeros";
    if (span->end_ns < span->start_ns || (span->end_ns - span->start_ns) / 1000 > OLDEST_US)
        return "a span must end after its start, and within 7 days of it";
    if ((int64_t)(span->start_ns / 1000) < now_us - OLDEST_US)
        return "a span's start must be Unix time in nanoseconds, within the last 7 days";
    return NULL;
}

enum app_span_use app_span_to_step(const struct app_span *span, int64_t now_us,
                                   struct app_step *step, const char **problem) {
    const struct convention *convention = convention_of(span);
    if (!convention)
        return SPAN_IS_IGNORED;
    if ((*problem = problem_of(span, now_us)))
        return SPAN_IS_INVALID;
    for (size_t i = 0; i < TRACE_ID_BYTES; i++)
        snprintf(step->trace.text + 2 * i, 3, "%02x", (unsigned char)span->trace_id.at[i]);
    struct run_part *part = &step->part;
    bool has_failed = span->has_failed || span->attributes[ATTRIBUTE_ERROR].len;
    run_part_decode(part, SPAN_NONE);
    part->kind = RUN_PART_SPAN;
    part->flags = PART_JOINED | (has_failed ? PART_FAILED : 0);
    part->status = has_failed ? CALL_ERROR : CALL_OK;
    part->id = part_id_of(span, span->id);
    part->parent = is_id(span->parent_id, SPAN_ID_BYTES) ? part_id_of(span, span->parent_id) : NONE;
    part->time = convention->time;
    part->name = name_of(span, convention);
    part->duration_us = (int64_t)((span->end_ns - span->start_ns) / 1000);
    /* It has ended by now, whatever the app's clock says. */
    part->start_us = MIN((int64_t)(span->start_ns / 1000), now_us - part->duration_us);
    return SPAN_IS_STEP;
}
