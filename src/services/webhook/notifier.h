/* notifier.h: delivers one loop's webhook messages, with retries. Loop thread only.
 * Owns a copy of each message, and holds its configuration, until it is delivered or given up.
 * Borrows the loop and the pool. Messages live in memory only; each loss is counted and logged. */
#pragma once
#include "core/config/config.h"
#include "lib/net/http/pool.h"

enum {
    NOTIFIER_TRIES = 4,
    NOTIFIER_WEBHOOK_REQUESTS = 8,    /* open at once to one webhook */
    NOTIFIER_WEBHOOK_MESSAGES = 1024, /* held for one webhook */
};
#define NOTIFIER_WEBHOOK_BYTES (4 * MIB)
#define NOTIFIER_BYTES (16 * MIB)

struct notifier_times {
    int64_t timeout_ms;    /* of one try */
    int64_t first_wait_ms; /* after the first try; each later wait is five times as long */
    int64_t drain_ms;
};

struct notifier_counts {
    int64_t delivered, lost;
};

struct notifier;

/* NULL without memory. */
struct notifier *notifier_new(struct loop *loop, struct pool *pool);
/* In place of the usual 15 s, 1 s and 3 s. */
void notifier_set_times(struct notifier *notifier, struct notifier_times times);
/* Sends `json_payload` or `slack_text`, as the webhook's format asks. `webhook` belongs to
 * `config`. `id` lets the receiver spot repeats: see webhook_id_is_valid. */
void notifier_send(struct notifier *notifier, const struct config *config,
                   const struct webhook *webhook, struct span id, struct span json_payload,
                   struct span slack_text);
/* How the one try of a message ended, for an outbox, which does the retrying. */
struct notifier_receipt {
    struct task *wake;
    bool delivered, was_cancelled;
    int status;             /* 0 without an answer */
    int64_t retry_after_ms; /* as asked, if above 0 */
    struct error why;       /* unless it was delivered */
};

/* The same, tried once. Fills in the receipt and posts its `wake`, at the latest in a drain. */
void notifier_try(struct notifier *notifier, const struct config *config,
                  const struct webhook *webhook, struct span id, struct span json_payload,
                  struct span slack_text, struct notifier_receipt *receipt);
struct notifier_counts notifier_counts(const struct notifier *notifier);
/* Over all notifiers, with the losses that an outbox's owner has noted. Any thread. */
int64_t notifier_lost_in_all(void);
void notifier_note_loss(void);
/* Gives each message a last try, and posts `done` when none is left or `drain_ms` has passed. */
void notifier_drain(struct notifier *notifier, struct task *done);
/* Gives up what is left. */
void notifier_cancel(struct notifier *notifier);
/* Does that too. Call it before pool_free. Accepts NULL. */
void notifier_free(struct notifier *notifier);
