/* admission.h: a scheduler that all loops share. Any thread, behind a short lock.
 * Counted by the states that share it. A permit belongs to its call and that call's loop: a grant
 * or a preemption made on another loop reaches it through the mailbox. */
#pragma once
#include "core/policy/scheduler/sharing.h"
#include "lib/net/io/loop.h"

struct admission;

struct permit {
    struct queue_entry entry; /* the owner fills in its request, and publishes its pace */
    struct admission *admission;
    struct loop *loop;
    struct task *wake;
    struct task mail;
    bool is_mailed, has_news; /* under the lock */
    struct timer timer;       /* one permit keeps the scheduler's time */
    struct task tick;
};

struct admission *admission_new(size_t replica_count);
struct admission *admission_hold(struct admission *admission);
void admission_release(struct admission *admission); /* accepts NULL */
void admission_configure(struct admission *admission, const struct upstream *upstream);
/* Keeps room for the foreground workflows that can reach this upstream. */
void admission_expect(struct admission *admission, const struct config *config,
                      const struct upstream *upstream);

/* False while nothing is limited, so that foreground calls need no permit and no lock. */
bool admission_has_limits(const struct admission *admission);
/* See spare_room.h. */
bool admission_has_spare_room(struct admission *admission, int64_t now);
int64_t admission_queued(const struct admission *admission); /* NULL for the whole process */

/* Of each unit, the limit that has less left now: the configured one, or the provider's. */
void admission_rates(struct admission *admission, struct minute_bucket rates[RATE_UNIT_COUNT],
                     int64_t now);

/* NULL without memory. */
struct permit *permit_new(struct admission *admission, struct loop *loop, struct task *wake);
/* Grants it now, or leaves it out of the queue. */
bool permit_try(struct permit *permit, int64_t now);
/* False if `limit` calls are waiting in the whole process, or without memory. */
MUST_USE bool permit_enqueue(struct permit *permit, int64_t limit, int64_t now);

struct permit_news {
    bool granted;
    struct forecast forecast; /* unless granted */
};

/* Call it when woken. */
struct permit_news permit_poll(struct permit *permit, int64_t now);
void permit_first_token(struct permit *permit, int64_t now);
/* Gives up its place, granted or not. `end` may be NULL if nothing was sent. Accepts NULL. */
void permit_free(struct permit *permit, const struct queue_entry_end *end);

/* With a reply's head. `permit` is NULL for a request that went without one. */
void admission_learn(struct admission *admission, struct permit *permit,
                     const struct reported_rates *rates, int64_t sent_at);
/* With each page that the replica's engine gives. */
void admission_note_engine(struct admission *admission, size_t replica,
                           const struct engine_facts *facts);
void admission_note_cache(struct admission *admission, const struct cached_prefix *news);

/* See sharing.h. With `only_new`, one that is already shared stays as it is. */
void admission_partition(struct admission *admission, int64_t nodes, bool only_new);
/* False while it has neither a limit nor a request. */
bool admission_report(struct admission *admission, struct scheduler_report *report, int64_t now);
bool admission_hear(struct admission *admission, const struct scheduler_report *reports,
                    size_t count, int64_t now);
/* What the other nodes have there. */
struct node_demand admission_elsewhere(const struct admission *admission);
