#include "services/webhook/outbox.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/policy/budget/message_retry.h"
#include "core/trace/request_id.h"
#include "lib/base/log.h"

enum { UNORDERED_SENDING_MAX = 64 };
/* No ordered outbox waits longer: the clock has been set back. */
#define LONGEST_WAIT_US INT64_C(600000000)
/* For what another node queued and did not live to send. */
#define POLL_US INT64_C(2000000)
#define MESSAGE_MAX (4 * MIB)

static bool is_ordered(const struct outbox_rules *rules) {
    return rules->id_prefix != NULL;
}

static const char *text_column(const struct outbox_rules *rules) {
    return is_ordered(rules) ? "words" : "wording";
}

/* Frees the statement. */
static int64_t change(struct statement *statement, const struct value *values, size_t count) {
    int64_t changed = statement_change(statement, values, count);
    statement_free(statement);
    return changed;
}

/* False if the key is taken. */
static bool insert(const struct outbox_rules *rules, struct database *db, struct value key,
                   const struct outbox_message *message) {
    return change(database_prepare(db,
                                   "INSERT INTO %s (id, webhook, payload, %s, due_us, tries%s)"
                                   " VALUES (?1, ?2, ?3, ?4, 0, 0%s) ON CONFLICT DO NOTHING",
                                   rules->table, text_column(rules),
                                   is_ordered(rules) ? "" : ", node",
                                   is_ordered(rules) ? "" : ", 0"),
                  SQL_VALUES(key, SQL_TEXT(message->webhook), SQL_BLOB(message->payload),
                             SQL_BLOB(message->text)));
}

/* Another node's clock may be ahead, and no message may pass an earlier one. Only this webhook's
 * count: going on from another's last, which may stay, would give one number twice. */
static int64_t next_number(const char *table, struct database *db, struct span webhook) {
    struct statement *row =
        database_prepare(db, "SELECT max(id) FROM %s WHERE webhook = ?1", table);
    statement_bind(row, SQL_VALUES(SQL_TEXT(webhook)));
    int64_t last = statement_step(row) ? statement_int(row, 0) : NONE, own = request_id_next();
    statement_free(row);
    return MAX(own, last + 1);
}

int64_t outbox_add(const struct outbox_rules *rules, struct database *db,
                   const struct outbox_message *message) {
    if (!is_ordered(rules)) {
        insert(rules, db, SQL_TEXT(message->id), message);
        return 0;
    }
    int64_t number = next_number(rules->table, db, message->webhook);
    while (!insert(rules, db, SQL_INT(number), message) && !db->failed)
        number++;
    return change(database_prepare(db,
                                   "DELETE FROM %s WHERE webhook = ?1 AND id <= (SELECT id FROM %s"
                                   " WHERE webhook = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)",
                                   rules->table, rules->table),
                  SQL_VALUES(SQL_TEXT(message->webhook), SQL_INT(OUTBOX_ORDERED_MAX)));
}

int64_t outbox_remove_before(const struct outbox_rules *rules, struct database *db,
                             int64_t before_us) {
    return change(database_prepare(db, "DELETE FROM %s WHERE id < ?1", rules->table),
                  SQL_VALUES(SQL_INT(request_id_floor(before_us))));
}

void outbox_copy(const struct outbox_rules *rules, struct database *from, struct database *db) {
    struct statement *rows =
        database_prepare(from, "SELECT id, webhook, payload, words FROM %s", rules->table);
    while (!db->failed && statement_step(rows))
        insert(rules, db, SQL_INT(statement_int(rows, 0)),
               &(struct outbox_message){.webhook = statement_bytes(rows, 1),
                                        .payload = statement_bytes(rows, 2),
                                        .text = statement_bytes(rows, 3)});
    statement_free(rows);
}

static struct value key_of(const struct outbox *outbox, const struct outbox_message *message) {
    return is_ordered(outbox->rules) ? SQL_INT(message->number) : SQL_TEXT(message->id);
}

/* A claim counts a try. So one that has run out, and been taken over, changes nothing. */
static void set_due(struct outbox *outbox, const struct outbox_message *message, int64_t due_us,
                    bool claims) {
    const struct value values[] = {key_of(outbox, message), SQL_INT(message->tries - claims),
                                   SQL_INT(message->tries), SQL_INT(due_us),
                                   SQL_INT(claims ? outbox->node : 0)};
    change(database_prepare(outbox->db,
                            "UPDATE %s SET tries = ?3, due_us = ?4%s WHERE id = ?1 AND tries = ?2",
                            outbox->rules->table, outbox->node ? ", node = ?5" : ""),
           values, COUNT(values) - !outbox->node);
}

static const struct webhook *find_webhook(const struct config *config, struct span name) {
    for (size_t i = 0; i < config->webhook_count; i++)
        if (span_is(name, config->webhooks[i].name))
            return &config->webhooks[i];
    return NULL;
}

/* A claim of this node's own may have run out while the loop was held up. */
static bool must_wait(struct outbox *outbox, const struct outbox_message *message) {
    bool keeps_order = is_ordered(outbox->rules);
    LIST_EACH(link, &outbox->deliveries) {
        struct outbox_delivery *d = CONTAINER_OF(link, struct outbox_delivery, link);
        if (d->stage == DELIVERY_SENDING &&
            (keeps_order ? span_equal(d->message.webhook, message->webhook)
                         : span_equal(d->message.id, message->id)))
            return true;
    }
    return keeps_order && !find_webhook(outbox->config, message->webhook);
}

static int64_t retry_ms(struct outbox *outbox, const struct outbox_delivery *d) {
    struct failed_try try = {d->message.tries, d->receipt.status, d->receipt.retry_after_ms};
    return is_ordered(outbox->rules) ? ordered_message_retry_ms(&try)
                                     : message_retry_ms(&try, random_unit(&outbox->random));
}

static void end_try(struct task *task) {
    struct outbox_delivery *d = CONTAINER_OF(task, struct outbox_delivery, on_end);
    struct outbox *outbox = d->outbox;
    task_cancel(task);
    d->stage = DELIVERY_ENDED;
    if (d->receipt.delivered)
        d->retry_ms = NONE;
    else if (!d->receipt.was_cancelled)
        d->retry_ms = retry_ms(outbox, d);
    outbox->sending--;
    outbox->ended++;
    loop_post(outbox->loop, outbox->wake);
}

static void add_delivery(struct outbox *outbox, struct outbox_message message) {
    struct outbox_delivery *d = malloc(sizeof *d);
    if (d) {
        *d = (struct outbox_delivery){.outbox = outbox,
                                      .memory = arena_with_limit(MESSAGE_MAX),
                                      .message = message,
                                      .receipt.wake = &d->on_end,
                                      .on_end.run = end_try};
        struct span *texts[] = {&d->message.id, &d->message.webhook, &d->message.payload,
                                &d->message.text};
        for (size_t i = 0; i < COUNT(texts); i++)
            *texts[i] = arena_copy(&d->memory, *texts[i]);
        d->message.tries++;
        list_append(&outbox->deliveries, &d->link);
    }
    if (!d || d->memory.failed)
        database_fail(outbox->db, DATABASE_NO_MEMORY);
}

/* The first of each webhook, or those that are due soonest. */
static struct statement *query_next(struct outbox *outbox) {
    const struct outbox_rules *rules = outbox->rules;
#define SELECT "SELECT id, webhook, payload, %s, tries, due_us FROM %s "
    if (is_ordered(rules))
        return database_prepare(outbox->db,
                                SELECT "WHERE id IN (SELECT min(id) FROM %s GROUP BY webhook)",
                                text_column(rules), rules->table, rules->table);
    return database_prepare(outbox->db, SELECT "ORDER BY due_us, id LIMIT %" PRId64,
                            text_column(rules), rules->table,
                            UNORDERED_SENDING_MAX - outbox->sending);
}

/* Returns when the first message is due. */
static int64_t scan(struct outbox *outbox, int64_t now_us, bool claims) {
    const struct config *offered = atomic_exchange(&outbox->offered, NULL);
    if (offered) {
        config_release(outbox->config);
        outbox->config = offered;
    }
    int64_t first_us = NEVER;
    struct statement *rows = query_next(outbox);
    while (statement_step(rows)) {
        char id[IDENTIFIER_MAX];
        int64_t due_us = statement_int(rows, 5);
        struct outbox_message message = {.webhook = statement_bytes(rows, 1),
                                         .payload = statement_bytes(rows, 2),
                                         .text = statement_bytes(rows, 3),
                                         .tries = statement_int(rows, 4)};
        if (is_ordered(outbox->rules)) {
            message.number = statement_int(rows, 0);
            snprintf(id, sizeof id, "%s%016" PRIx64, outbox->rules->id_prefix, message.number);
            due_us = due_us > now_us + LONGEST_WAIT_US ? 0 : due_us;
        }
        message.id = is_ordered(outbox->rules) ? span_of(id) : statement_bytes(rows, 0);
        if (must_wait(outbox, &message))
            continue;
        first_us = MIN(first_us, due_us);
        if (claims && due_us <= now_us)
            add_delivery(outbox, message);
    }
    statement_free(rows);
    return first_us;
}

bool outbox_has_room(const struct outbox *outbox) {
    return is_ordered(outbox->rules) || outbox->sending < UNORDERED_SENDING_MAX;
}

int64_t outbox_due_us(struct outbox *outbox, int64_t now_us) {
    return scan(outbox, now_us, false);
}

void outbox_claim(struct outbox *outbox, int64_t now_us) {
    scan(outbox, now_us, true);
    LIST_EACH(link, &outbox->deliveries) {
        struct outbox_delivery *d = CONTAINER_OF(link, struct outbox_delivery, link);
        if (d->stage == DELIVERY_CLAIMED)
            set_due(outbox, &d->message, now_us + outbox->rules->lease_ms * 1000, true);
    }
}

void outbox_record(struct outbox *outbox, int64_t now_us) {
    LIST_EACH(link, &outbox->deliveries) {
        struct outbox_delivery *d = CONTAINER_OF(link, struct outbox_delivery, link);
        if (d->stage == DELIVERY_ENDED && d->retry_ms == NONE)
            change(
                database_prepare(outbox->db, "DELETE FROM %s WHERE id = ?1", outbox->rules->table),
                SQL_VALUES(key_of(outbox, &d->message)));
        else if (d->stage == DELIVERY_ENDED)
            set_due(outbox, &d->message, now_us + d->retry_ms * 1000, false);
    }
}

static void start_try(struct outbox *outbox, struct outbox_delivery *d) {
    const struct outbox_message *message = &d->message;
    const struct webhook *webhook = find_webhook(outbox->config, message->webhook);
    d->stage = DELIVERY_SENDING;
    outbox->sending++;
    if (webhook) {
        notifier_try(outbox->notifier, outbox->config, webhook, message->id, message->payload,
                     message->text, &d->receipt);
    } else {
        error_format(&d->receipt.why, "it is no longer configured");
        end_try(&d->on_end);
    }
}

static void drop(struct outbox *outbox, struct outbox_delivery *d) {
    outbox->ended -= d->stage == DELIVERY_ENDED;
    link_remove(&d->link);
    arena_free(&d->memory);
    free(d);
}

static void report(struct outbox *outbox, const struct outbox_delivery *d) {
    const struct outbox_rules *rules = outbox->rules;
    enum outbox_outcome outcome = d->receipt.delivered  ? OUTBOX_DELIVERED
                                  : d->retry_ms == NONE ? OUTBOX_GIVEN_UP
                                                        : OUTBOX_FAILED;
    if (outcome == OUTBOX_GIVEN_UP ||
        (outcome == OUTBOX_FAILED && log_is_due(&outbox->failure_logged_at)))
        log_line(LOG_WARNING, "webhook \"%s\": %s (%s) %s: %s", d->message.webhook.at,
                 rules->subject, d->message.id.at,
                 outcome == OUTBOX_GIVEN_UP ? "was lost" : "will be sent again",
                 d->receipt.why.message);
    if (rules->count)
        rules->count(outbox->context, outcome);
    else if (outcome == OUTBOX_GIVEN_UP)
        notifier_note_loss();
}

void outbox_conclude(struct outbox *outbox, bool committed) {
    LIST_EACH(link, &outbox->deliveries) {
        struct outbox_delivery *d = CONTAINER_OF(link, struct outbox_delivery, link);
        if (committed && d->stage == DELIVERY_ENDED && !d->receipt.was_cancelled)
            report(outbox, d);
        if (d->stage == (committed ? DELIVERY_ENDED : DELIVERY_CLAIMED))
            drop(outbox, d);
        else if (d->stage == DELIVERY_CLAIMED)
            start_try(outbox, d);
    }
}

static void update(struct outbox *outbox, bool claims) {
    database_begin(outbox->db);
    outbox_record(outbox, clock_unix_us());
    if (claims)
        outbox_claim(outbox, clock_unix_us());
    outbox_conclude(outbox, database_commit(outbox->db));
}

int64_t outbox_advance(struct outbox *outbox) {
    if (!outbox->ended && !outbox_has_room(outbox))
        return NEVER;
    if (!outbox->ended && clock_now() < outbox->look_at)
        return outbox->look_at;
    int64_t now_us = clock_unix_us(), due_us = outbox->ended ? 0 : outbox_due_us(outbox, now_us);
    if (due_us <= now_us && !outbox->db->failed) {
        update(outbox, true);
        due_us = outbox_due_us(outbox, now_us);
    }
    int64_t wait_us = outbox->db->failed ? POLL_US : MIN(MAX(due_us - now_us, 0), POLL_US);
    return outbox->look_at = clock_now() + wait_us * NS_PER_US;
}

void outbox_finish(struct outbox *outbox) {
    if (outbox->sending)
        outbox_cancel(outbox);
    if (outbox->ended)
        update(outbox, false);
    outbox_free(outbox);
}

bool outbox_start(struct outbox *outbox, struct loop *loop, struct pool *pool) {
    outbox->loop = loop;
    outbox->random = (struct random){(uint64_t)clock_now()};
    list_init(&outbox->deliveries);
    if ((outbox->notifier = notifier_new(loop, pool)))
        notifier_set_times(outbox->notifier, outbox->rules->times);
    return outbox->notifier != NULL;
}

void outbox_configure(struct outbox *outbox, const struct config *config) {
    config_release(atomic_exchange(&outbox->offered, config_hold(config)));
}

void outbox_cancel(struct outbox *outbox) {
    notifier_cancel(outbox->notifier);
    LIST_EACH(link, &outbox->deliveries) {
        struct outbox_delivery *d = CONTAINER_OF(link, struct outbox_delivery, link);
        if (d->stage == DELIVERY_SENDING)
            end_try(&d->on_end);
    }
}

void outbox_free(struct outbox *outbox) {
    if (outbox->notifier) {
        outbox_cancel(outbox);
        LIST_EACH(link, &outbox->deliveries)
            drop(outbox, CONTAINER_OF(link, struct outbox_delivery, link));
    }
    notifier_free(outbox->notifier);
    config_release(outbox->config);
    config_release(outbox->offered);
}
