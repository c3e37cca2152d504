/* registry.h: what must outlive the process: idempotency keys, and who issued an id to whom.
 * Owns a thread, which alone uses their table, and opens it at first use. Whatever has arrived
 * together goes in one transaction. Start and stop it on the main thread; the rest is for loops. */
#pragma once
#include "services/cache/cache.h"
#include "services/cache/registry_rows.h"

struct registry;

/* Borrows the location's text. */
struct registry *registry_start(const struct location *location, struct error *error);
/* Writes what waits. Every query must have been released. Accepts NULL. */
void registry_stop(struct registry *registry);

/* Stores it soon, without a wait. registry_recall finds it at once. False if this process has just
 * stored the same. */
bool registry_put(struct registry *registry, const struct registry_entry *entry);
/* Whether its latest transaction has failed, or has been under way for that long. */
bool registry_is_behind(const struct registry *registry, int64_t ms);
/* Keeps in memory, for a while, an entry that was found elsewhere. */
void registry_remember(struct registry *registry, const struct registry_entry *entry);
/* Looks for the entry's key in memory alone, and sets `is_found`. */
bool registry_recall(struct registry *registry, struct registry_entry *entry);

enum registry_goal {
    REGISTRY_FIND_ANY,
    REGISTRY_FIND_ALL,
    REGISTRY_CLAIM, /* store its one entry, unless the key is found */
    REGISTRY_FLUSH, /* commit the changes that came before it; its one entry is not read */
};

enum registry_result { REGISTRY_WAITING, REGISTRY_ANSWERED, REGISTRY_FAILED };

struct registry_query;

/* Copies the entries, which are of one kind, and posts `wake` when the result is in. In PostgreSQL
 * it tries for a moment longer to reach its goal, as another node may be about to write.
 * NULL, which counts as a query that failed, if the store is silent or memory is short. */
struct registry_query *registry_ask(struct registry *registry, enum registry_goal goal,
                                    const struct registry_entry *entries, size_t count,
                                    struct loop *loop, struct task *wake);
/* With REGISTRY_ANSWERED, sets `*entries`, which last as long as the query. */
enum registry_result registry_result(const struct registry_query *query,
                                     const struct registry_entry **entries);
/* Ends a query at any stage. What it has claimed stays only if `keeps_claim`. Accepts NULL. */
void registry_release(struct registry_query *query, bool keeps_claim);
