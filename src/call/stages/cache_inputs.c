/* Embeddings, cached text by text: only what is missing goes upstream. */
#include <math.h>
#include <stdlib.h>

#include "call/stages/cache.h"
#include "lib/json/write.h"

enum { INPUTS_MAX = 2048 }; /* OpenAI's own limit; a longer list is cached as a whole */

struct input {
    struct span text;          /* as spelled in the request */
    struct cache_entry *found; /* its body is the `embedding` member's value */
    struct span fresh;         /* the same in the upstream's reply */
};

struct inputs {
    struct span list; /* in the request */
    struct buf narrowed, reply;
    size_t count, found_count;
    struct digest *keys; /* they follow `all` */
    struct input all[];
};

/* 0 unless it is a string, or a list of nothing else. */
static size_t count_texts(const struct jnode *list) {
    if (!jnode_has_type(list, J_ARRAY))
        return jnode_has_type(list, J_STRING);
    size_t count = 0;
    const char *at = list->at + 1;
    JNODE_EACH(one, list) { /* numbers have no nodes, but show in the gaps */
        if (one->type != J_STRING || span_trim(span_between(at, one->at)).len > (count ? 1U : 0U))
            return 0;
        at = one->at + one->len;
        count++;
    }
    return span_trim(span_between(at, list->at + list->len - 1)).len ? 0 : count;
}

static bool make_keys(const struct call *call, struct inputs *inputs, const struct jnode *list) {
    struct digest rest;
    if (!cache_key_make(call, list, &rest))
        return false;
    struct hasher *h = worker_hasher(call->worker);
    const struct jnode *texts = list->type == J_ARRAY ? list + 1 : list;
    for (size_t i = 0; i < inputs->count; i++) {
        inputs->all[i].text = jnode_raw(&texts[i]);
        hasher_start(h, "input");
        hasher_add_digest(h, &rest);
        hasher_add(h, inputs->all[i].text);
        if (!hasher_finish(h, &inputs->keys[i]))
            return false;
    }
    return true;
}

struct inputs *inputs_new(const struct call *call) {
    if (call->api != API_EMBEDDINGS)
        return NULL;
    const struct jnode *list = jnode_get(call_request_json(call), "input");
    size_t count = count_texts(list);
    struct inputs *inputs =
        count && count <= INPUTS_MAX
            ? calloc(1, sizeof *inputs + count * (sizeof(struct input) + sizeof(struct digest)))
            : NULL;
    if (!inputs)
        return NULL;
    inputs->list = jnode_raw(list);
    inputs->narrowed = buf_with_limit(call->request.body.len);
    inputs->reply = buf_with_limit((size_t)call->config->limits.reply);
    inputs->count = count;
    inputs->keys = (struct digest *)(inputs->all + count);
    if (make_keys(call, inputs, list))
        return inputs;
    free(inputs);
    return NULL;
}

size_t inputs_keys(const struct inputs *inputs, const struct digest **keys) {
    *keys = inputs->keys;
    return inputs->count;
}

static void drop_found(struct inputs *inputs) {
    for (size_t i = 0; i < inputs->count; i++) {
        cache_entry_release(inputs->all[i].found);
        inputs->all[i].found = NULL;
    }
    inputs->found_count = 0;
}

void inputs_free(struct inputs *inputs) {
    if (!inputs)
        return;
    drop_found(inputs);
    buf_free(&inputs->narrowed);
    buf_free(&inputs->reply);
    free(inputs);
}

/* Returns what those that were found had cost. */
static double write_data(struct inputs *inputs) {
    double saved_usd = 0;
    for (size_t i = 0; i < inputs->count; i++) {
        const struct input *input = &inputs->all[i];
        buf_printf(&inputs->reply,
                   "%c{\"object\":\"embedding\",\"index\":%zu,\"embedding\":", i ? ',' : '[', i);
        buf_add(&inputs->reply, input->found ? input->found->body : input->fresh);
        buf_add_char(&inputs->reply, '}');
        saved_usd += input->found ? input->found->cost_usd : 0;
    }
    buf_add_char(&inputs->reply, ']');
    return saved_usd;
}

bool inputs_find(const struct call *call, int64_t since, int64_t now, struct cache_entry *reply) {
    struct inputs *inputs = call->cache.open->inputs;
    for (size_t i = 0; i < inputs->count; i++)
        if (!inputs->all[i].found &&
            (inputs->all[i].found = caching_get(call, &inputs->keys[i], i, since, now)))
            inputs->found_count++;
    const struct cache_entry *first = inputs->all[0].found;
    if (!first || inputs->found_count < inputs->count)
        return false;
    struct buf *out = &inputs->reply;
    buf_clear(out);
    buf_add_text(out, "{\"object\":\"list\",\"data\":");
    reply->cost_usd = write_data(inputs);
    buf_add_text(out, ",\"model\":");
    jwrite_string(out, first->served_model.at ? first->served_model : first->model);
    buf_add_text(out, ",\"usage\":{\"prompt_tokens\":0,\"total_tokens\":0}}");
    reply->model = first->model;
    reply->served_model = first->served_model;
    reply->body = buf_span(out);
    return !out->failed;
}

void inputs_narrow(const struct call *call) {
    struct inputs *inputs = call->cache.open->inputs;
    struct buf *body = &inputs->narrowed;
    if (inputs->found_count == 0)
        return;
    buf_add(body, span_between(call->request.body.at, inputs->list.at));
    size_t start = body->len;
    for (size_t i = 0; i < inputs->count; i++) {
        if (!inputs->all[i].found) {
            buf_add_char(body, body->len == start ? '[' : ',');
            buf_add(body, inputs->all[i].text);
        }
    }
    double share = (double)(body->len - start) / (double)inputs->list.len;
    buf_add_char(body, ']');
    buf_add(body, span_between(inputs->list.at + inputs->list.len,
                               call->request.body.at + call->request.body.len));
    if (body->failed || inputs->found_count == inputs->count) {
        drop_found(inputs);
        return;
    }
    struct request_facts facts = call->request.facts;
    facts.input_tokens = (int64_t)ceil(share * (double)facts.input_tokens);
    call_request_set_body(call, buf_span(body));
    call_request_set_facts(call, &facts);
}

/* Gives each missing input its vector. The reply may list them in any order. */
static bool match_vectors(struct inputs *inputs, const struct jnode *data) {
    uint16_t asked[INPUTS_MAX];
    size_t count = 0, seen = 0;
    for (size_t i = 0; i < inputs->count; i++) {
        inputs->all[i].fresh = SPAN_NONE;
        if (!inputs->all[i].found)
            asked[count++] = (uint16_t)i;
    }
    JNODE_EACH(item, data) {
        const struct jnode *index = jnode_get(item, "index");
        const struct jnode *vector = jnode_get(item, "embedding");
        size_t place = index ? (size_t)jnode_count(index) : seen;
        if (place >= count || inputs->all[asked[place]].fresh.at || !jnode_is_set(vector))
            return false;
        inputs->all[asked[place]].fresh = jnode_raw(vector);
        seen++;
    }
    return seen == count;
}

/* The cost is shared out by length, as providers give only the sum. */
static void keep_vectors(const struct call *call, struct inputs *inputs,
                         const struct cache_entry *made) {
    size_t bytes = 0;
    for (size_t i = 0; i < inputs->count; i++)
        bytes += inputs->all[i].found ? 0 : inputs->all[i].text.len;
    for (const struct input *input = inputs->all; input < inputs->all + inputs->count; input++) {
        struct cache_entry parts = {.model = made->model,
                                    .served_model = made->served_model,
                                    .body = input->fresh,
                                    .cost_usd =
                                        made->cost_usd * (double)input->text.len / (double)bytes};
        if (!input->found)
            cache_entry_release(caching_put(call, &inputs->keys[input - inputs->all], &parts));
    }
}

bool inputs_join(const struct call *call, const struct cache_entry *made, struct span *whole,
                 double *saved_usd) {
    struct inputs *inputs = call->cache.open->inputs;
    const struct jnode *data = jnode_get(jdoc_scan(&call->worker->reply_doc, *whole), "data");
    if (!data || !match_vectors(inputs, data))
        return inputs->found_count == 0;
    if (made)
        keep_vectors(call, inputs, made);
    if (inputs->found_count == 0)
        return true;
    buf_clear(&inputs->reply);
    buf_add(&inputs->reply, span_between(whole->at, data->at));
    *saved_usd = write_data(inputs);
    buf_add(&inputs->reply, span_between(data->at + data->len, whole->at + whole->len));
    *whole = buf_span(&inputs->reply);
    return !inputs->reply.failed;
}
