/* cache_handler.h: the end of a request about memos or the cache, once it has been read and
 * allowed. Loop thread only. Each of these answers and releases the exchange, now or when Valkey
 * has. */
#pragma once
#include "lib/net/http/http_server.h"
#include "services/runtime/worker.h"

void cache_visit_put(struct worker *worker, struct http_exchange *exchange,
                     const struct cache_key *place, int64_t ttl_ms);
void cache_visit_get(struct worker *worker, struct http_exchange *exchange,
                     const struct cache_key *place, int64_t ttl_ms);
void cache_visit_remove(struct worker *worker, struct http_exchange *exchange,
                        const struct cache_key *place);
/* Of these workflows; with none, of all. An absent tenant matches all. */
void cache_visit_invalidate(struct worker *worker, struct http_exchange *exchange,
                            struct span tenant, const struct workflow *const *workflows,
                            size_t count);
