#include "core/api/cloud/embedder.h"

#include <endian.h>
#include <float.h>
#include <inttypes.h>
#include <stdlib.h>

#include "core/api/answer/writing.h"
#include "core/api/usage.h"
#include "lib/base/base64.h"
#include "lib/base/memory.h"
#include "lib/base/text.h"

enum {
    INPUTS_MAX = 2048,      /* as at OpenAI */
    BATCH_BYTES = 40 * KIB, /* Vertex takes 20,000 tokens in a request */
    REPLY_DEPTH_MAX = 5,
    MODEL_BYTES_MAX = 4 * KIB,
};

enum purpose { UNSAID, DOCUMENT, QUERY, PURPOSES };

#define GOOGLE_PURPOSES(name)                                                                      \
    { "", "'" name "':'RETRIEVAL_DOCUMENT'", "'" name "':'RETRIEVAL_QUERY'" }
#define PREDICT                                                                                    \
    "{'instances':[", "{'content':$t$p}", "],'parameters':{$d}}", "outputDimensionality",          \
        GOOGLE_PURPOSES("task_type")

/* The first row that matches counts. ' stands for ", $m for the model and $t for an input; $d and
 * $p are the members for the dimensions and the purpose. From google-genai, and recorded requests.
 */
static const struct layout {
    enum kind kind;
    const char *model; /* a part of its name */
    int most;          /* inputs in a request */
    const char *head, *input, *tail;
    const char *dimensions, *purposes[PURPOSES];
} layouts[] = {
    {KIND_GEMINI, "", 100, "{'requests':[",
     "{'model':'models/$m','content':{'parts':[{'text':$t}]}$d$p}", "]}", "outputDimensionality",
     GOOGLE_PURPOSES("taskType")},
    {KIND_VERTEX, "gemini-embedding-001", 1, PREDICT},
    {KIND_VERTEX, "gemini-embedding-", 1, "{", "'content':{'parts':[{'text':$t}]}",
     ",'embedContentConfig':{$d$p}}", "outputDimensionality", GOOGLE_PURPOSES("taskType")},
    {KIND_VERTEX, "", 250, PREDICT},
    {KIND_BEDROCK,
     "cohere.",
     96,
     "{'texts':[",
     "$t",
     "]$d$p}",
     "output_dimension",
     {"'input_type':'search_document'", "'input_type':'search_document'",
      "'input_type':'search_query'"}},
    {KIND_BEDROCK,
     "amazon.nova",
     1,
     "{'taskType':'SINGLE_EMBEDDING','singleEmbeddingParams':{",
     "'text':{'truncationMode':'NONE','value':$t}",
     "$d$p}}",
     "embeddingDimension",
     {"'embeddingPurpose':'GENERIC_INDEX'", "'embeddingPurpose':'GENERIC_INDEX'",
      "'embeddingPurpose':'GENERIC_RETRIEVAL'"}},
    {KIND_BEDROCK,
     "titan-embed-image",
     1,
     "{",
     "'inputText':$t",
     ",'embeddingConfig':{$d}}",
     "outputEmbeddingLength",
     {"", "", ""}},
    {KIND_BEDROCK, "", 1, "{", "'inputText':$t", "$d}", "dimensions", {"", "", ""}},
};

struct filling {
    const struct layout *layout;
    struct span model;
    const struct jnode *input;
    int64_t dimensions;
    enum purpose purpose;
};

static void fill(struct buf *out, const char *template, const struct filling *f) {
    for (const char *at = template; *at; at++) {
        if (*at != '$') {
            buf_add_char(out, *at == '\'' ? '"' : *at);
        } else if (*++at == 'm' || *at == 't') {
            buf_add(out, *at == 'm' ? f->model : jnode_raw(f->input));
        } else if (*at == 'p') {
            add_fixed(out, f->layout->purposes[f->purpose]);
        } else if (f->dimensions != NONE) {
            add_key(out, f->layout->dimensions);
            buf_add_int(out, f->dimensions);
        }
    }
}

static void write_requests(struct embedder *e, const struct jnode *input, struct filling f) {
    struct buf *out = &e->requests;
    bool is_list = input->type == J_ARRAY;
    for (f.input = is_list ? jnode_first(input) : input; f.input;) {
        size_t start = out->len;
        int count = 0;
        fill(out, f.layout->head, &f);
        do {
            add_comma(out);
            fill(out, f.layout->input, &f);
            f.input = is_list ? jnode_next(f.input) : NULL;
            e->inputs++;
        } while (f.input && ++count < f.layout->most &&
                 out->len - start + f.input->len <= BATCH_BYTES);
        fill(out, f.layout->tail, &f);
        buf_add_char(out, '\n');
    }
}

/* Token ids get no nodes, so a list is of strings only if those leave nothing between them. */
static bool is_text(const struct jnode *input) {
    if (!jnode_first(input))
        return jnode_has_type(input, J_STRING);
    const char *from = input->at + 1;
    JNODE_EACH(element, input) {
        if (element->type != J_STRING || span_trim(span_between(from, element->at)).len > 1)
            return false;
        from = element->at + element->len;
    }
    return span_trim(span_between(from, input->at + input->len)).len == 1;
}

static bool takes(const struct jnode *key, const struct jnode *value) {
    if (jnode_is(key, "dimensions"))
        return jnode_count(value) > 0;
    if (jnode_is(key, "encoding_format"))
        return is_one_of(value, NAMES("float", "base64"));
    if (jnode_is(key, "input_type"))
        return is_one_of(value, NAMES("document", "search_document", "query", "search_query"));
    return is_one_of(key, NAMES("model", "input", "user"));
}

static bool check(enum kind kind, const struct jnode *body, struct error *error) {
    const struct jnode *input = jnode_get(body, "input");
    JNODE_EACH_KEY(key, body)
        if (jnode_is_set(jnode_value(key)) && !takes(key, jnode_value(key)))
            return FAIL(error, "embeddings from %s cannot have this \"%.*s\"", kind_names[kind],
                        SPAN_ARG(text_clip(jnode_inner(key), IDENTIFIER_MAX)));
    return (is_text(input) && jnode_length(input) <= INPUTS_MAX) ||
           FAIL(error,
                "embeddings from %s need as \"input\" a string or a list of 1 to %d strings, and "
                "no token ids",
                kind_names[kind], INPUTS_MAX);
}

static struct filling filling_for(enum kind kind, const struct jnode *body) {
    struct span purpose = jnode_inner(jnode_get(body, "input_type"));
    struct filling f = {layouts, jnode_inner(jnode_get(body, "model")),
                        .dimensions = jnode_count(jnode_get(body, "dimensions")),
                        .purpose = span_ends(purpose, "query") ? QUERY
                                   : purpose.len               ? DOCUMENT
                                                               : UNSAID};
    f.model = span_after(f.model, span_starts(f.model, "models/") ? strlen("models/") : 0);
    while (f.layout->kind != kind || (*f.layout->model && !span_contains(f.model, f.layout->model)))
        f.layout++;
    return f;
}

struct embedder *embedder_new(enum kind kind, const struct jnode *body, size_t reply_limit,
                              struct error *error) {
    INVARIANT(embedder_is_needed(kind, API_EMBEDDINGS));
    if (!check(kind, body, error))
        return NULL;
    struct embedder *e = memory_noted(malloc(sizeof *e));
    if (!e)
        return FAIL_NULL(error, "pacer is out of memory");
    struct filling filling = filling_for(kind, body);
    *e = (struct embedder){.requests = buf_with_limit(body->len + INPUTS_MAX * KIB),
                           .model = buf_with_limit(MODEL_BYTES_MAX),
                           .reply = buf_with_limit(reply_limit),
                           .tokens_in_head = NONE,
                           .wants_base64 = jnode_is(jnode_get(body, "encoding_format"), "base64")};
    buf_add(&e->model, filling.model);
    buf_add_text(&e->reply, "{\"object\":\"list\",\"data\":[");
    write_requests(e, jnode_get(body, "input"), filling);
    if (!e->requests.failed && !e->model.failed)
        return e;
    embedder_free(e);
    return FAIL_NULL(error, "the request is too large to translate");
}

void embedder_free(struct embedder *e) {
    if (!e)
        return;
    buf_free(&e->requests);
    buf_free(&e->model);
    buf_free(&e->reply);
    free(e);
}

struct span embedder_next_request(struct embedder *e) {
    struct span rest = span_after(buf_span(&e->requests), e->sent_bytes);
    struct span line = rest.len ? span_cut(&rest, '\n') : SPAN_NONE;
    e->sent_bytes = e->requests.len - rest.len;
    return line;
}

/* OpenAI's base64 is of 32-bit floats, with the low byte first. Three of them need no padding. */
static bool add_as_base64(struct buf *out, struct span numbers) {
    buf_add_char(out, '"');
    while (numbers.len) {
        uint32_t words[3 * 64];
        size_t count = 0;
        for (double number; numbers.len && count < COUNT(words); count++) {
            if (!span_to_double(span_trim(span_cut(&numbers, ',')), &number) ||
                fabs(number) > FLT_MAX)
                return false;
            memcpy(&words[count], &(float){(float)number}, sizeof *words);
            words[count] = htole32(words[count]);
        }
        base64_add_encoded(out, (struct span){(const char *)words, count * sizeof *words});
    }
    buf_add_char(out, '"');
    return true;
}

static bool add_vector(struct embedder *e, struct span numbers) {
    struct buf *out = &e->reply;
    add_comma(out);
    buf_printf(out, "{\"object\":\"embedding\",\"index\":%" PRId64 ",\"embedding\":", e->vectors++);
    if (e->wants_base64 && !add_as_base64(out, numbers))
        return false;
    for (char before = '['; !e->wants_base64 && numbers.len; before = ',') {
        buf_add_char(out, before);
        buf_add(out, span_trim(span_cut(&numbers, ',')));
    }
    buf_add_text(out, e->wants_base64 ? "}" : "]}");
    return true;
}

/* Each model nests its vectors and counts in its own way, but under few names. */
static bool collect(struct embedder *e, const struct jnode *node, int depth, int64_t *tokens) {
    if (node->type == J_ARRAY && node->size == 1)
        return inside_of(node).len && add_vector(e, inside_of(node));
    bool is_sound = depth < REPLY_DEPTH_MAX;
    JNODE_EACH(element, node)
        is_sound = is_sound && collect(e, element, depth + 1, tokens);
    JNODE_EACH_KEY(key, node) {
        int64_t count = usage_token_count(jnode_value(key));
        if (is_one_of(key, NAMES("predictions", "embeddings", "embedding", "values", "float",
                                 "statistics", "usageMetadata")))
            is_sound = is_sound && collect(e, jnode_value(key), depth + 1, tokens);
        else if (count != NONE &&
                 is_one_of(key, NAMES("token_count", "promptTokenCount", "inputTextTokenCount")))
            *tokens = MAX(*tokens, 0) + count;
    }
    return is_sound;
}

bool embedder_take_reply(struct embedder *e, const struct jnode *reply) {
    int64_t vectors_before = e->vectors, told = NONE;
    bool is_sound = jnode_has_type(reply, J_OBJECT) && collect(e, reply, 0, &told);
    int64_t tokens = told == NONE ? usage_plausible(e->tokens_in_head) : told;
    e->tokens = e->tokens == NONE || tokens == NONE ? NONE : e->tokens + tokens;
    return is_sound && e->vectors > vectors_before;
}

bool embedder_finish(struct embedder *e, int64_t estimated_tokens) {
    int64_t tokens = e->tokens == NONE ? estimated_tokens : e->tokens;
    buf_printf(&e->reply,
               "],\"model\":\"%.*s\",\"usage\":{\"prompt_tokens\":%" PRId64
               ",\"total_tokens\":%" PRId64 "}}",
               SPAN_ARG(buf_span(&e->model)), tokens, tokens);
    return e->vectors == e->inputs;
}
