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

/* The tables, for their owners' migrations. Never change one. An unordered one has `node`, which
 * names the holder of a claim, so that a dead node's can be freed. */
#define OUTBOX_ORDERED_TABLE(name)                                                                 \
    "CREATE TABLE " name " (id INTEGER PRIMARY KEY, webhook TEXT NOT NULL,"                        \
    "  due_us INTEGER NOT NULL, tries INTEGER NOT NULL, payload BLOB NOT NULL,"                    \
    "  words BLOB NOT NULL);"
#define OUTBOX_UNORDERED_TABLE(name)                                                               \
    "CREATE TABLE " name " (id TEXT PRIMARY KEY, node INTEGER NOT NULL, due_us INTEGER NOT NULL,"  \
    "  tries INTEGER NOT NULL, webhook TEXT NOT NULL, payload BLOB NOT NULL,"                      \
    "  wording BLOB NOT NULL);"                                                                    \
    "CREATE INDEX " name "_by_time ON " name " (due_us);"

enum { OUTBOX_ORDERED_MAX = 1000 }; /* messages kept for each webhook */

struct outbox_rules {
    const char *table;
    const char *subject; /* for the log, such as "an alert's message" */
    /* If set, it is ordered: each webhook gets its messages one at a time. The outbox numbers them
     * by time, and makes the id of this and that number. */
    const char *id_prefix;
    struct notifier_times times;
    int64_t lease_ms; /* for which a claim keeps other nodes off */
    /* Once for each try, when it is on record. If NULL, losses go to notifier_note_loss. */
    void (*count)(void *context, enum outbox_outcome outcome);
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
    void *context;     /* for `count` */

    const struct config *config, *_Atomic offered;
    struct loop *loop;
    struct notifier *notifier;
    struct random random;
    struct link deliveries;
    int64_t sending, ended;
    int64_t look_at; /* the owner zeroes this after adding a message */
    _Atomic int64_t failure_logged_at;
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

/* For an owner that shares no transaction with it: records and sends what is due. Returns when to
 * call it again, unless `wake` comes first. */
int64_t outbox_advance(struct outbox *outbox);
/* Cancels the tries that are under way, records all, and frees it. */
void outbox_finish(struct outbox *outbox);

/* For an ordered outbox, inside a transaction of `db`. The first returns how many it removed. */
int64_t outbox_remove_before(const struct outbox_rules *rules, struct database *db,
                             int64_t before_us);
/* Once that has been committed, remove them from `from`. */
void outbox_copy(const struct outbox_rules *rules, struct database *from, struct database *db);
