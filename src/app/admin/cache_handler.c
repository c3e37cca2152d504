#include "app/admin/cache_handler.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "app/admin/status_pages.h"
#include "call/auth.h"
#include "lib/base/text.h"
#include "services/cache/valkey_store.h"
#include "services/cluster/cluster.h"

/* A request that waits for Valkey. */
struct visit {
    struct task task;
    struct worker *worker;
    struct http_exchange *exchange;
    struct valkey_request request;
    /* Of an invalidation. */
    struct buf patterns; /* those that are left, each ending in a NUL */
    int64_t removed;
};

static void refuse(struct worker *worker, struct http_exchange *exchange, enum code code,
                   const char *message) {
    respond_error(worker, exchange, api_error_of(code, span_of(message)));
}

static void refuse_missing(struct worker *worker, struct http_exchange *exchange) {
    refuse(worker, exchange, CODE_NOT_FOUND,
           "There is no such memo in this scope, or it has expired.");
}

static void acknowledge(struct worker *worker, struct http_exchange *exchange) {
    respond_whole(worker, exchange, 204, SPAN(""), SPAN(""));
}

static void answer_put(struct worker *worker, struct http_exchange *exchange, bool kept) {
    if (kept) {
        acknowledge(worker, exchange);
        return;
    }
    struct error why;
    error_format(&why,
                 "A memo of %zu bytes is over this tenant's share of limits.cache (%" PRId64
                 " bytes). Send less, or raise the limit.",
                 http_exchange_request(exchange)->body.len, worker->state->config->limits.cache);
    refuse(worker, exchange, CODE_BODY_TOO_LARGE, why.message);
}

/* Takes the reference, and accepts NULL. */
static void answer_get(struct worker *worker, struct http_exchange *exchange,
                       struct cache_entry *memo) {
    if (!memo) {
        refuse_missing(worker, exchange);
        return;
    }
    struct buf *headers = &worker->output;
    buf_clear(headers);
    http_add_header(headers, SPAN("content-type"),
                    memo->content_type.at ? memo->content_type : SPAN("application/octet-stream"));
    /* A browser must not run what a caller stored as a page of pacer's own. */
    buf_add_text(headers, "content-security-policy: sandbox\r\nx-content-type-options: nosniff\r\n"
                          "cache-control: no-store\r\n");
    respond_whole(worker, exchange, 200, buf_span(headers), memo->body);
    cache_entry_release(memo);
}

static void answer_remove(struct worker *worker, struct http_exchange *exchange, bool was_there) {
    (was_there ? acknowledge : refuse_missing)(worker, exchange);
}

static void answer_invalidation(struct worker *worker, struct http_exchange *exchange,
                                int64_t removed) {
    status_page_send(worker, exchange, 200, json_pack("{sI}", "removed", (json_int_t)removed));
}

static struct valkey_store valkey_store_of(const struct worker *worker) {
    return (struct valkey_store){worker->valkey, CACHE_NAMESPACE,
                                 worker->state->config->limits.cache};
}

/* Without memory it refuses the request, and gives NULL. */
static struct visit *visit_new(struct worker *worker, struct http_exchange *exchange,
                               void (*on_reply)(struct task *task)) {
    struct visit *v = malloc(sizeof *v);
    if (v)
        *v = (struct visit){{.run = on_reply},
                            worker,
                            exchange,
                            .request.wake = &v->task,
                            .patterns = buf_with_limit(MIB)};
    else
        refuse(worker, exchange, CODE_OVERLOADED, "pacer is out of memory.");
    return v;
}

static void visit_free(struct visit *v) {
    valkey_request_end(&v->request);
    buf_free(&v->patterns);
    free(v);
}

/* A command that could not be sent ends as one without a reply. */
static void await_reply(struct visit *v) {
    if (!v->request.waits)
        loop_post(v->worker->loop, &v->task);
}

/* If there is none, the request is refused. */
static bool has_reply(const struct visit *v) {
    if (!v->request.reply)
        refuse(v->worker, v->exchange, CODE_OVERLOADED,
               "Valkey is down, so the cache cannot be changed. Try again later.");
    return v->request.reply != NULL;
}

static void on_put(struct task *task) {
    struct visit *v = CONTAINER_OF(task, struct visit, task);
    if (has_reply(v))
        answer_put(v->worker, v->exchange, valkey_number(v->request.reply, 0));
    visit_free(v);
}

void cache_visit_put(struct worker *worker, struct http_exchange *exchange,
                     const struct cache_key *place, int64_t ttl_ms) {
    const struct http_request *request = http_exchange_request(exchange);
    struct span type = http_header(request->head, "content-type");
    int64_t now = clock_now();
    struct cache_entry parts = {.made_at = now,
                                .kept_until = clock_after_ms(now, ttl_ms),
                                .cost_usd = NAN,
                                .content_type = text_is_identifier(type) ? type : SPAN_NONE,
                                .body = request->body};
    struct valkey_store store = valkey_store_of(worker);
    struct cache_entry *memo = NULL;
    struct visit *v;
    if (worker->valkey && parts.body.len > SHELVED_MAX) {
        refuse(worker, exchange, CODE_BODY_TOO_LARGE,
               "In a cluster, a memo holds at most 16 MiB. Send less.");
    } else if (worker->valkey) {
        if (!(v = visit_new(worker, exchange, on_put)))
            return;
        valkey_store_put(&store, &v->request, place, &parts, NONE);
        await_reply(v);
    } else if ((memo = cache_entry_new(&parts))) {
        answer_put(worker, exchange,
                   cache_put(worker->cache, place, memo, NULL, (size_t)store.limit));
    } else {
        refuse(worker, exchange, CODE_OVERLOADED, "pacer is out of memory.");
    }
    cache_entry_release(memo);
}

static void on_got(struct task *task) {
    struct visit *v = CONTAINER_OF(task, struct visit, task);
    answer_get(v->worker, v->exchange, valkey_store_found(v->request.reply, 0, clock_now()));
    visit_free(v);
}

void cache_visit_get(struct worker *worker, struct http_exchange *exchange,
                     const struct cache_key *place, int64_t ttl_ms) {
    struct valkey_store store = valkey_store_of(worker);
    struct visit *v;
    if (!worker->valkey) {
        int64_t now = clock_now();
        answer_get(worker, exchange,
                   cache_get(worker->cache, &place->digest, now - ttl_ms * NS_PER_MS, now));
    } else if ((v = visit_new(worker, exchange, on_got))) {
        valkey_store_look(
            &store, &v->request, place,
            &(struct valkey_store_query){&place->digest, 1, ttl_ms, .usable_ms = ttl_ms});
        await_reply(v);
    }
}

static void on_removed(struct task *task) {
    struct visit *v = CONTAINER_OF(task, struct visit, task);
    if (has_reply(v))
        answer_remove(v->worker, v->exchange, valkey_number(v->request.reply, 0));
    visit_free(v);
}

void cache_visit_remove(struct worker *worker, struct http_exchange *exchange,
                        const struct cache_key *place) {
    struct valkey_store store = valkey_store_of(worker);
    struct visit *v;
    if (!worker->valkey) {
        answer_remove(worker, exchange, cache_remove(worker->cache, &place->digest, clock_now()));
    } else if ((v = visit_new(worker, exchange, on_removed))) {
        valkey_store_remove(&store, &v->request, place);
        await_reply(v);
    }
}

static void take_step(struct visit *v, int64_t cursor) {
    struct valkey_store store = valkey_store_of(v->worker);
    struct buf channel = buf_with_limit(KIB);
    valkey_add_channel_prefix(store.valkey, &channel);
    buf_add_text(&channel, INVALIDATIONS_CHANNEL);
    valkey_request_end(&v->request);
    if (!channel.failed && !v->patterns.failed)
        valkey_store_invalidate(&store, &v->request, span_of(v->patterns.data),
                                VALKEY_NUMBER(cursor), buf_span(&channel));
    buf_free(&channel);
    await_reply(v);
}

static void on_step(struct task *task) {
    struct visit *v = CONTAINER_OF(task, struct visit, task);
    if (has_reply(v)) {
        int64_t cursor = valkey_number(valkey_item(v->request.reply, 0), 0);
        v->removed += valkey_number(valkey_item(v->request.reply, 1), 0);
        if (!cursor)
            buf_drop(&v->patterns, strlen(v->patterns.data) + 1);
        if (v->patterns.len) {
            take_step(v, cursor);
            return;
        }
        answer_invalidation(v->worker, v->exchange, v->removed);
    }
    visit_free(v);
}

void cache_visit_invalidate(struct worker *worker, struct http_exchange *exchange,
                            struct span tenant, const struct workflow *const *workflows,
                            size_t count) {
    struct visit *v = NULL;
    if (worker->valkey && !(v = visit_new(worker, exchange, on_step)))
        return;
    size_t removed = 0;
    for (size_t i = 0; i < MAX(count, 1); i++) {
        struct span workflow = count ? span_of(workflows[i]->name) : SPAN_NONE;
        removed += cache_invalidate(worker->cache, tenant, workflow);
        if (v)
            buf_printf(&v->patterns, "%.*s\n%.*s%c", SPAN_ARG(tenant), SPAN_ARG(workflow), '\0');
    }
    if (v)
        take_step(v, 0);
    else
        answer_invalidation(worker, exchange, (int64_t)removed);
}
