/* health_news.h: what an attempt tells of its model's health, for live calls and replayed ones.
 * Any thread. */
#pragma once
#include "core/policy/budget/blame.h"
#include "services/upstream/health.h"

/* Borrows all that it points to. */
struct health_news {
    struct health *health;
    const struct target *target;
    uint64_t workload;
    int64_t started_at, now;
};

/* These two return as health_note_sign does. Its first content came after `wait`, or unless it
 * streams, its whole reply. */
int health_hear_start(const struct health_news *news, bool streams, int64_t wait);
/* `tpot` is NONE where the attempt does not show it. */
int health_hear_end(const struct health_news *news, const struct blame_facts *facts, int64_t tpot);
/* Whether a refusal with that class and status, and that wait or NONE, should slow the whole
 * upstream. Where replicas have accounts of their own, one's 429 pauses only that one, until all
 * have. */
bool health_hear_refusal(const struct health_news *news, enum error_class class, int status,
                         int64_t retry_after_ms);
