/* Finds every account that has spend in Valkey, for a node that is new or has missed news. Without
 * that, an outage would give it a share of the whole limit of each tenant unknown to it. */
#include <stdio.h>

#include "services/cluster/cluster_parts.h"
#include "services/quota/spend_flusher.h"

enum { KEYS_AT_ONCE = 1000, RETRY_MS = 1000 };

static void ask_for_page(struct cluster *cluster) {
    struct catch_up *c = &cluster->catch_up;
    char room[LEASE_KEY_SIZE];
    struct span pattern = lease_store_key(room, c->period, quota_time_now().day, SPAN("*"));
    const struct span words[] = {SPAN("SCAN"), span_of(c->cursor), SPAN("MATCH"),
                                 pattern,      SPAN("COUNT"),      VALKEY_NUMBER(KEYS_AT_ONCE)};
    valkey_send(cluster->valkey, &c->request, words, COUNT(words));
}

static void take_page(struct cluster *cluster, const redisReply *reply) {
    struct catch_up *c = &cluster->catch_up;
    struct span key, tenant, user, cursor = valkey_text(valkey_item(reply, 0));
    for (size_t i = 0; (key = valkey_text(valkey_item(valkey_item(reply, 1), i))).at; i++)
        if (lease_store_read_key(key, &tenant, &user))
            leases_ask_after(cluster->commons->ledger, tenant, user);
    snprintf(c->cursor, sizeof c->cursor, "%.*s", SPAN_ARG(cursor));
    c->period += span_is(cursor, "0");
}

static void advance(struct task *task) {
    struct cluster *cluster = CONTAINER_OF(task, struct cluster, catch_up.task);
    struct catch_up *c = &cluster->catch_up;
    if (c->request.waits)
        return;
    if (c->request.reply) {
        take_page(cluster, c->request.reply);
    } else if (clock_now() < c->retry_at) {
        timer_wake_by(cluster->loop, &c->timer, c->retry_at);
        return;
    }
    valkey_request_end(&c->request);
    if (c->period == PERIOD_COUNT)
        return;
    ask_for_page(cluster);
    c->retry_at = clock_after_ms(clock_now(), RETRY_MS);
    timer_wake_by(cluster->loop, &c->timer, c->retry_at);
}

void catch_up_start(struct cluster *cluster) {
    struct catch_up *c = &cluster->catch_up;
    catch_up_stop(cluster);
    leases_note_listening(cluster->commons->ledger);
    /* Today's accounts come first, in case there is not room for all. */
    *c = (struct catch_up){.task.run = advance, .period = PERIOD_DAY, .cursor = "0"};
    c->timer.wake = c->request.wake = &c->task;
    loop_post(cluster->loop, &c->task);
}

void catch_up_stop(struct cluster *cluster) {
    struct catch_up *c = &cluster->catch_up;
    valkey_request_end(&c->request);
    task_cancel(&c->task);
    timer_stop(cluster->loop, &c->timer);
}
