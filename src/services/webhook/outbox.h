/* outbox.h: webhook messages that wait in a table until they are delivered or given up.
 * A message is added in the transaction that causes it, and removed only once it has been taken.
 * So a crash loses none, but can repeat one, under the same id. Nodes may share the table.
 * On the thread of the connection, which must also run a loop. Failures are left in the database.
 * Owns its notifier and the messages that it has claimed, and holds the configuration. */
#pragma once
#include "lib/base/arena.h"
#include "lib/base/random.h"
#include "lib/db/database.h"
#include "services/webhook/notifier.h"

struct outbox_message {
    struct span id, webhook;
    struct span payload, text; /* both forms, as the webhook's format may change meanwhile */
    int64_t number, tries;     /* the outbox sets these */
};

enum outbox_outcome { OUTBOX_DELIVERED, OUTBOX_FAILED, OUTBOX_GIVEN_UP };
struct outbox;

/* The table has the columns id, webhook, due_us, tries, payload and one for the text. An unordered
 * one also has `node`, which names the holder of a claim, so that a dead node's can be freed. */
struct outbox_rules {
    const char *table, *text_column;
    /* Each webhook gets its messages in order, one at a time. The outbox numbers them by time,
     * and makes the id of `id_prefix` and that number. It keeps `capacity` for each webhook. */
    bool is_ordered;
    const char *id_prefix;
    int64_t capacity;
    struct notifier_times times;
    int64_t lease_ms; /* for which a claim keeps other nodes off */
    /* The wait after a failed try, or NONE to give up. */
    int64_t (*retry_ms)(int64_t tries, const struct notifier_receipt *receipt, double jitter);
    /* Once for each try, when it is on record. */
    void (*report)(struct outbox *outbox, const struct outbox_message *message,
                   enum outbox_outcome outcome, const char *why);
};

/* One try of one message. */
struct outbox_delivery {
    struct link link;
    struct outbox *outbox;
    enum { DELIVERY_CLAIMED, DELIVERY_SENDING, DELIVERY_ENDED } stage;
    struct arena memory;
    struct outbox_message message;
    struct notifier_receipt receipt;
    struct task on_end;
    int64_t retry_ms; /* once ended; NONE if the message goes */
};

struct outbox {
    /* The owner sets these five. */
    const struct outbox_rules *rules;
    struct database *db;
    struct task *wake; /* posted when a try has ended */
    int64_t node;      /* 0 for an ordered one */
    void *context;     /* for `report` */

    const struct config *config, *_Atomic offered;
    struct loop *loop;
    struct notifier *notifier;
    struct random random;
    struct link deliveries;
    int64_t sending, ended;
};

/* False without memory. */
MUST_USE bool outbox_start(struct outbox *outbox, struct loop *loop, struct pool *pool);
/* Any thread. It applies to later tries, and is needed before the first. */
void outbox_configure(struct outbox *outbox, const struct config *config);
/* Ends the tries that are under way. Once recorded, their messages are due at once. */
void outbox_cancel(struct outbox *outbox);
/* Before the pool is freed. Accepts one that was not started. */
void outbox_free(struct outbox *outbox);

bool outbox_has_room(const struct outbox *outbox);
/* When there will be a message to claim, in Unix time; or NEVER. */
int64_t outbox_due_us(struct outbox *outbox, int64_t now_us);

/* These are for inside a transaction. The first returns how many old messages it pushed out. */
int64_t outbox_add(const struct outbox_rules *rules, struct database *db,
                   const struct outbox_message *message);
/* Writes down the tries that have ended. */
void outbox_record(struct outbox *outbox, int64_t now_us);
void outbox_claim(struct outbox *outbox, int64_t now_us);
/* After a transaction that recorded: lets go of what was written, and sends what was claimed. */
void outbox_conclude(struct outbox *outbox, bool committed);
/* Those three, in a transaction of their own. */
void outbox_update(struct outbox *outbox, bool claims);
