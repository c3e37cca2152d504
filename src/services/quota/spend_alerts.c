#include "services/quota/spend_alerts.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "lib/base/log.h"
#include "lib/db/postgres.h"
#include "lib/net/http/background_loop.h"
#include "lib/net/valkey/valkey.h"
#include "services/quota/spend_message.h"
#include "services/store/store.h"

#define LOOK_EVERY_NS (200 * NS_PER_MS)
#define RETRY_NS NS_PER_S
#define DRAIN_NS (3 * NS_PER_S)
enum { CROSSINGS_PER_TURN = 64, CLAIM_LEASE_S = 10, CLAIM_KEPT_S = 33 * 86400 };

struct spend_alerts {
    struct background_loop background;
    struct ledger *ledger;
    const struct valkey_server *valkey_server; /* NULL unless the nodes share that alone */
    const struct config *first, *_Atomic offered;
    _Atomic int64_t give_up_at; /* on a silent PostgreSQL; NEVER until it is asked to stop */

    struct task task; /* this and the rest are the thread's */
    struct timer timer;
    const struct config *config;
    struct database db;
    struct outbox outbox;
    struct valkey *valkey;
    bool is_open;
    _Atomic int64_t failure_logged_at;

    bool has_crossing; /* in hand, of which the alerts before `told` know */
    struct spend_crossing crossing;
    size_t told;
    struct valkey_request claim; /* for the next alert's message */
    bool has_claimed;
};

static void take_config(struct spend_alerts *a) {
    const struct config *config = a->has_claimed ? NULL : atomic_exchange(&a->offered, NULL);
    if (!config)
        return;
    config_release(a->config);
    a->config = config;
    a->told = 0;
    outbox_configure(&a->outbox, config);
}

static bool open_connections(struct spend_alerts *a) {
    struct loop *loop = a->background.loop;
    if (!a->outbox.notifier && !outbox_start(&a->outbox, loop, a->background.pool))
        return false;
    if (a->valkey_server && !a->valkey &&
        !(a->valkey = valkey_new(loop, a->background.pool, a->valkey_server)))
        return false;
    struct location location = location_of(a->first);
    if (!a->is_open &&
        !(a->is_open = database_open(&a->db, &location, &ledger_layout, DATABASE_WRITE)))
        database_close(&a->db);
    else if (location.postgres)
        postgres_give_up_at(&a->db, &a->give_up_at);
    return a->is_open;
}

struct claim_key {
    char text[sizeof VALKEY_PREFIX + sizeof(struct spend_message_id)];
};

static struct span claim_key(struct claim_key *key, const struct spend_message_id *id) {
    return span_between(key->text, stpcpy(stpcpy(key->text, VALKEY_PREFIX), id->text));
}

/* A claim is 0, and soon runs out, until its node has stored the message. So if that node dies
 * first, another takes over, or it does itself after its restart. */
static void start_claim(struct spend_alerts *a, const struct spend_message_id *id) {
    static const char claim[] = "return redis.call('SET', KEYS[1], 0, 'NX', 'EX', ARGV[1])"
                                " and 'yours' or redis.call('GET', KEYS[1])";
    struct claim_key key;
    const struct span words[] = {claim_key(&key, id), VALKEY_NUMBER(CLAIM_LEASE_S)};
    a->has_claimed = valkey_run(a->valkey, &a->claim, claim, 1, words, COUNT(words));
}

static void confirm_claim(struct spend_alerts *a, const struct spend_message_id *id) {
    struct claim_key key;
    const struct span words[] = {SPAN("SET"), claim_key(&key, id), SPAN("1"), SPAN("EX"),
                                 VALKEY_NUMBER(CLAIM_KEPT_S)};
    valkey_send(a->valkey, NULL, words, COUNT(words));
    valkey_flush(a->valkey);
}

static void end_claim(struct spend_alerts *a) {
    valkey_request_end(&a->claim);
    a->has_claimed = false;
}

/* False while it waits for Valkey or another node's claim, or after a failure. Without Valkey's
 * word every node sends the message, under the same id. */
static bool tell(struct spend_alerts *a, const struct spend_alert *alert) {
    struct spend_message_id id;
    if (!spend_crossing_reaches(&a->crossing, alert->share) ||
        (a->crossing.user[0] && !alert->per_user))
        return true;
    if (!spend_message_name(alert, &a->crossing, &id))
        database_fail(&a->db, DATABASE_NO_MEMORY);
    if (a->db.failed || (!a->has_claimed && spend_message_is_known(&a->db, &id)))
        return !a->db.failed;
    if (a->valkey && !a->has_claimed)
        start_claim(a, &id);
    if (span_is(valkey_text(a->claim.reply), "0")) {
        end_claim(a);
        return false;
    }
    bool is_taken = span_is(valkey_text(a->claim.reply), "1");
    if (a->claim.waits || !spend_message_add(&a->db, &id, alert, &a->crossing, !is_taken))
        return false;
    if (a->valkey && !is_taken)
        confirm_claim(a, &id);
    end_claim(a);
    a->outbox.look_at = 0;
    return true;
}

/* Returns when to go on. */
static int64_t tell_crossings(struct spend_alerts *a) {
    for (int i = 0; i < CROSSINGS_PER_TURN; i++) {
        if (!a->has_crossing && !(a->has_crossing = ledger_take_crossing(a->ledger, &a->crossing)))
            return clock_now() + LOOK_EVERY_NS;
        take_config(a); /* the ledger may already go by a later one */
        for (; a->told < a->config->spend_alert_count; a->told++)
            if (!tell(a, &a->config->spend_alerts[a->told]))
                return clock_now() + RETRY_NS;
        a->has_crossing = false;
        a->told = 0;
    }
    return 0;
}

/* Returns when to go on. */
static int64_t work(struct spend_alerts *a) {
    take_config(a);
    if (!a->config || !open_connections(a))
        return clock_now() + RETRY_NS;
    database_recover(&a->db);
    if (a->outbox.ended) /* first, as a crash until then would repeat those messages */
        outbox_advance(&a->outbox);
    int64_t next = tell_crossings(a);
    if (!a->db.failed)
        outbox_advance(&a->outbox);
    if (!a->db.failed)
        return next;
    if (log_is_due(&a->failure_logged_at))
        log_line(LOG_ERROR, "spend alerts wait for the database: %s", a->db.error.message);
    return clock_now() + RETRY_NS;
}

static void wind_up(struct spend_alerts *a) {
    outbox_finish(&a->outbox);
    valkey_request_end(&a->claim);
    valkey_free(a->valkey);
    if (a->is_open)
        database_close(&a->db);
    config_release(a->config);
    timer_stop(a->background.loop, &a->timer);
    background_loop_finish(&a->background);
}

static void run(struct task *task) {
    struct spend_alerts *a = CONTAINER_OF(task, struct spend_alerts, task);
    int64_t asked_at = a->background.stop_asked_at, end = asked_at ? asked_at + DRAIN_NS : NEVER;
    int64_t next = work(a);
    bool is_busy = next == 0 || a->claim.waits || a->outbox.sending;
    if (asked_at && (!is_busy || clock_now() >= end))
        wind_up(a);
    else
        timer_wake_by(a->background.loop, &a->timer, MIN(MAX(next, clock_now()), end));
}

bool spend_alerts_prepare(struct spend_alerts **alerts, struct ledger *ledger,
                          const struct valkey_server *valkey, const struct config *first,
                          const struct config *config, struct error *error) {
    if (*alerts || !config->spend_alert_count)
        return true;
    struct spend_alerts *a = malloc(sizeof *a);
    if (!a)
        return FAIL(error, "out of memory");
    *a = (struct spend_alerts){.ledger = ledger,
                               .valkey_server = first->cluster.postgres ? NULL : valkey,
                               .first = config_hold(first),
                               .give_up_at = NEVER,
                               .task.run = run,
                               .timer.wake = &a->task,
                               .outbox = {&spend_outbox_rules, &a->db, &a->task, .node = 1},
                               .claim.wake = &a->task};
    if (background_loop_start(&a->background, "pacer-notice", &a->task, error))
        *alerts = a;
    else
        spend_alerts_stop(a);
    return *alerts != NULL;
}

void spend_alerts_configure(struct spend_alerts *a, const struct config *config) {
    if (!a)
        return;
    config_release(atomic_exchange(&a->offered, config_hold(config)));
    ledger_watch_shares(a->ledger, config);
    background_loop_call(&a->background);
}

void spend_alerts_stop(struct spend_alerts *a) {
    if (!a)
        return;
    a->give_up_at = clock_now() + DRAIN_NS + RETRY_NS;
    background_loop_free(&a->background);
    config_release(a->offered);
    config_release(a->first);
    free(a);
}
