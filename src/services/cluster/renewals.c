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
    r->count = leases_start_round(cluster->commons->ledger, r->subrequests, ROUND_MAX, all,
                                  quota_time_now());
    r->answered = 0;
    if (all && r->count < ROUND_MAX)
        r->all_due = clock_after_ms(now, REPORT_MS);
    const struct lessee lessee = {span_of(cluster->process), span_of(cluster->node),
                                  buf_span(&cluster->news_channel)};
    for (size_t i = 0; i < r->count; i++)
        r->subrequests[i].is_refused =
            !lease_store_send(cluster->valkey, &r->requests[i], &lessee, &r->subrequests[i]);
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
        if (lease_store_read(r->requests[i].reply, &r->subrequests[i]))
            r->rest_until = clock_after_ms(now, REST_MS);
        r->subrequests[i].is_refused |= !r->requests[i].reply && valkey_is_up(cluster->valkey);
        if (!r->subrequests[i].is_answered)
            cluster_note_down(cluster, valkey_problem(cluster->valkey));
        valkey_request_end(&r->requests[i]);
    }
    if (r->count)
        leases_end_round(cluster->commons->ledger, r->subrequests, r->count, quota_time_now());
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
    if (!r->is_bell_lent)
        leases_ring_when_pressing(cluster->commons->ledger, cluster->loop, &r->bell);
    r->is_bell_lent = true;
}

static void on_bell(struct task *bell) {
    struct cluster *cluster = CONTAINER_OF(bell, struct cluster, renewals.bell);
    cluster->renewals.is_bell_lent = false;
    loop_post(cluster->loop, &cluster->renewals.task);
}

static void on_news(struct valkey_subscription *subscription, struct span message) {
    struct cluster *cluster = CONTAINER_OF(subscription, struct cluster, renewals.news);
    struct lease_news news;
    if (!message.at && !cluster->is_leaving)
        catch_up_start(cluster);
    if (message.len && lease_store_read_news(message, &news) &&
        !span_is(news.process, cluster->process))
        leases_overhear(cluster->commons->ledger, news.tenant, news.user, &news.totals,
                        news.is_recall, quota_time_now());
}

bool renewals_init(struct cluster *cluster) {
    struct renewals *r = &cluster->renewals;
    r->task.run = renew;
    r->bell.run = on_bell;
    r->timer.wake = &r->task;
    for (size_t i = 0; i < ROUND_MAX; i++)
        r->requests[i].wake = &r->task;
    r->news.channel = buf_span(&cluster->news_channel);
    r->news.hear = on_news;
    loop_post(cluster->loop, &r->task);
    return valkey_subscribe(cluster->valkey, &r->news);
}

void renewals_stop(struct cluster *cluster) {
    struct renewals *r = &cluster->renewals;
    if (r->is_bell_lent)
        leases_ring_when_pressing(cluster->commons->ledger, NULL, NULL);
    r->is_bell_lent = false;
    loop_recall(cluster->loop, &r->bell);
    valkey_unsubscribe(cluster->valkey, &r->news);
    task_cancel(&r->task);
    timer_stop(cluster->loop, &r->timer);
}
