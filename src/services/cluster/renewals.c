/* Carries the ledger's reports to Valkey, round by round, and other nodes' back to the ledger. */
#include "services/cluster/cluster_parts.h"
#include "services/quota/spend_flusher.h"

enum {
    REPORT_MS = 200,
    REST_MS = 5, /* after a round that left calls waiting for other nodes */
};

static void start_round(struct cluster *cluster, int64_t now) {
    struct renewals *r = &cluster->renewals;
    bool all = now >= r->all_due || cluster->is_leaving;
    r->count =
        leases_start_round(cluster->commons->ledger, r->round, ROUND_MAX, all, quota_time_now());
    r->answered = 0;
    if (all && r->count < ROUND_MAX)
        r->all_due = clock_after_ms(now, REPORT_MS);
    const struct lease_holder holder = {span_of(cluster->process), span_of(cluster->node),
                                        span_of(r->news.channel.text)};
    for (size_t i = 0; i < r->count; i++)
        r->round[i].is_refused =
            !lease_store_send(cluster->valkey, &r->requests[i], &holder, &r->round[i]);
    if (r->count)
        loop_post(cluster->loop, &r->task); /* in case none could be sent */
}

/* False while it still lacks an answer. */
static bool end_round(struct cluster *cluster, int64_t now) {
    struct renewals *r = &cluster->renewals;
    for (; r->answered < r->count; r->answered++)
        if (r->requests[r->answered].waits)
            return false;
    for (size_t i = 0; i < r->count; i++) {
        if (lease_store_read(r->requests[i].reply, &r->round[i]))
            r->rest_until = clock_after_ms(now, REST_MS);
        r->round[i].is_refused |= !r->requests[i].reply && valkey_is_up(cluster->valkey);
        if (!r->round[i].is_answered)
            cluster_note_down(cluster, valkey_problem(cluster->valkey));
        valkey_request_end(&r->requests[i]);
    }
    if (r->count)
        leases_end_round(cluster->commons->ledger, r->round, r->count, quota_time_now());
    r->count = r->answered = 0;
    return true;
}

static void renew(struct task *task) {
    struct cluster *cluster = CONTAINER_OF(task, struct cluster, renewals.task);
    struct renewals *r = &cluster->renewals;
    int64_t now = clock_now();
    if (!end_round(cluster, now))
        return;
    if (now < r->rest_until) {
        timer_wake_by(cluster->loop, &r->timer, r->rest_until);
        return;
    }
    start_round(cluster, now);
    if (r->count)
        return;
    if (cluster->is_leaving) {
        renewals_stop(cluster);
        cluster_leave(cluster);
        return;
    }
    timer_wake_by(cluster->loop, &r->timer, r->all_due);
    if (!r->awaits_urgent)
        leases_wake_when_urgent(cluster->commons->ledger, cluster->loop, &r->urgent_task);
    r->awaits_urgent = true;
}

static void on_urgent(struct task *urgent_task) {
    struct cluster *cluster = CONTAINER_OF(urgent_task, struct cluster, renewals.urgent_task);
    cluster->renewals.awaits_urgent = false;
    loop_post(cluster->loop, &cluster->renewals.task);
}

static void on_news(struct valkey_subscription *subscription, struct span message) {
    struct cluster *cluster = CONTAINER_OF(subscription, struct cluster, renewals.news);
    struct lease_news news;
    if (!message.at && !cluster->is_leaving)
        catch_up_start(cluster);
    if (message.len && lease_store_read_news(message, &news) &&
        !span_is(news.process, cluster->process))
        leases_hear_news(cluster->commons->ledger, news.tenant, news.user, &news.totals,
                         news.is_recall, quota_time_now());
}

bool renewals_init(struct cluster *cluster) {
    struct renewals *r = &cluster->renewals;
    r->task.run = renew;
    r->urgent_task.run = on_urgent;
    r->timer.wake = &r->task;
    for (size_t i = 0; i < ROUND_MAX; i++)
        r->requests[i].wake = &r->task;
    r->news.channel = valkey_channel(cluster->valkey, SPAN("use"));
    r->news.hear = on_news;
    loop_post(cluster->loop, &r->task);
    return valkey_subscribe(cluster->valkey, &r->news);
}

void renewals_stop(struct cluster *cluster) {
    struct renewals *r = &cluster->renewals;
    if (r->awaits_urgent)
        leases_wake_when_urgent(cluster->commons->ledger, NULL, NULL);
    r->awaits_urgent = false;
    loop_recall(cluster->loop, &r->urgent_task);
    valkey_unsubscribe(cluster->valkey, &r->news);
    task_cancel(&r->task);
    timer_stop(cluster->loop, &r->timer);
}
