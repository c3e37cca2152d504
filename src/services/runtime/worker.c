#include "services/runtime/worker.h"

/* The response heads that are relayed are at most 64 KiB, and pacer adds a little. */
#define HEADERS_LIMIT (128 * KIB)

bool worker_init(struct worker *worker, struct loop *loop, struct state *state, struct store *store,
                 size_t shard) {
    *worker = (struct worker){
        .loop = loop,
        .pool = pool_new(loop),
        .store = store,
        .shard = shard,
        .random = {(uint64_t)clock_now() + shard},
        .request_doc.skip_array_numbers = true,
        .reply_doc = {.skip_array_numbers = true, .max_depth = CONFIG_JSON_DEPTH_MAX},
        .headers = buf_with_limit(HEADERS_LIMIT)};
    worker->translated_doc = worker->reply_doc;
    list_init(&worker->lingering);
    worker->runs =
        (struct run_host){state->commons->runs, .loop = loop, .store = store, .shard = shard};
    worker_set_state(worker, state);
    const struct valkey_server *shared = state->commons->valkey;
    return worker->pool && (worker->notifier = notifier_new(loop, worker->pool)) &&
           (!shared ||
            (worker->runs.valkey = worker->valkey = valkey_new(loop, worker->pool, shared)));
}

void worker_set_state(struct worker *worker, struct state *state) {
    const struct limits *limits = &state->config->limits;
    state_hold(state);
    state_release(worker->state);
    worker->state = state;
    worker->runs.most = limits->runs;
    buf_free(&worker->output);
    buf_free(&worker->translated);
    worker->output.limit = worker->translated.limit = (size_t)(limits->reply + limits->event) + MIB;
}

struct hasher *worker_hasher(struct worker *worker) {
    if (!worker->hasher)
        worker->hasher = hasher_new();
    if (worker->hasher && worker->valkey)
        hasher_use_secret(worker->hasher, commons_secret(worker->state->commons));
    return worker->hasher;
}

void worker_trim(struct worker *worker) {
    jdoc_trim(&worker->request_doc);
    jdoc_trim(&worker->reply_doc);
    if (!worker->request_doc.nodes)
        worker->request_doc_owner = 0;
    buf_clear(&worker->output);
    buf_clear(&worker->translated);
}

void worker_free(struct worker *worker) {
    notifier_free(worker->notifier);
    hasher_free(worker->hasher);
    valkey_free(worker->valkey);
    pool_free(worker->pool);
    jdoc_free(&worker->translated_doc);
    buf_free(&worker->translated);
    state_release(worker->state);
    jdoc_free(&worker->request_doc);
    jdoc_free(&worker->reply_doc);
    buf_free(&worker->headers);
    buf_free(&worker->output);
}
