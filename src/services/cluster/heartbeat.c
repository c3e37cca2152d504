/* Tells Valkey that this node lives and what it loads, and learns the same of the others. */
#include <inttypes.h>

#include "lib/base/log.h"
#include "services/cluster/cluster_parts.h"

enum {
    BUSY_BEAT_MS = 40, /* while there is an upstream to share */
    CALM_BEAT_MS = 250,
    LEAST_LIFE_MS = 2000,
    /* After a restart of Valkey, or during one of the nodes, the roster is short for a while. */
    FEWER_MS = 10000,
};

extern const char heartbeat_lua[];

static void save_membership(struct cluster *cluster);

static void write_membership(uv_work_t *work) {
    const struct cluster *cluster = work->data;
    struct error error;
    if (!membership_save(cluster->data_dir, &cluster->heartbeat.saving, &error))
        log_line(LOG_WARNING, "%s", error.message);
}

static void on_membership_written(uv_work_t *work, int status) {
    (void)status;
    struct cluster *cluster = work->data;
    cluster->heartbeat.is_saving = false;
    if (cluster->heartbeat.needs_saving)
        save_membership(cluster);
}

static void save_membership(struct cluster *cluster) {
    struct heartbeat *h = &cluster->heartbeat;
    if ((h->needs_saving = h->is_saving))
        return;
    h->saving = h->membership;
    h->saver.data = cluster;
    h->is_saving =
        uv_queue_work(&cluster->loop->uv, &h->saver, write_membership, on_membership_written) == 0;
}

static void adopt_secret(struct cluster *cluster) {
    struct heartbeat *h = &cluster->heartbeat;
    struct digest *slot = &h->secrets[h->secret_count++ % SECRETS_MAX];
    *slot = h->membership.secret;
    cluster->commons->agreed_secret = slot;
}

static void take_secret(struct cluster *cluster, struct span secret, int64_t at) {
    struct membership *membership = &cluster->heartbeat.membership;
    if (secret.len != sizeof membership->secret.bytes ||
        (at == membership->secret_at && !memcmp(secret.at, membership->secret.bytes, secret.len)))
        return;
    memcpy(membership->secret.bytes, secret.at, secret.len);
    membership->secret_at = at;
    adopt_secret(cluster);
    save_membership(cluster);
}

static void count_nodes(struct cluster *cluster, int64_t count, int64_t now) {
    struct heartbeat *h = &cluster->heartbeat;
    if (count >= h->membership.nodes || !h->fewer_since || !cluster->is_up)
        h->fewer_since = now;
    if (count == h->membership.nodes ||
        (count < h->membership.nodes && now < clock_after_ms(h->fewer_since, FEWER_MS)))
        return;
    cluster->nodes = h->membership.nodes = count;
    save_membership(cluster);
}

static void take_reply(struct cluster *cluster, const redisReply *reply, int64_t now) {
    struct heartbeat *h = &cluster->heartbeat;
    struct node_loads others[NODES_MAX - 1];
    size_t count = 0;
    for (const redisReply *other; (other = valkey_item(valkey_item(reply, 3), count)); count++)
        if (count < COUNT(others))
            others[count] = (struct node_loads){(uint64_t)valkey_number(valkey_item(other, 0), 0),
                                                valkey_text(valkey_item(other, 1))};
    take_secret(cluster, valkey_text(valkey_item(reply, 1)),
                valkey_number(valkey_item(reply, 2), 0));
    count_nodes(cluster, (int64_t)count + 1, now);
    leases_note_up(cluster->commons->ledger, cluster->nodes,
                   valkey_number(valkey_item(reply, 0), 0) == 1);
    bool wants_more = loads_hear(&h->loads, h->state, others, MIN(count, COUNT(others)), now);
    h->due =
        wants_more ? now : clock_after_ms(now, h->has_loads && count ? BUSY_BEAT_MS : CALM_BEAT_MS);
    if (!cluster->is_up && h->has_begun)
        log_line(LOG_INFO, "Valkey is back");
    cluster->is_up = true;
}

static void send_beat(struct cluster *cluster, int64_t now) {
    struct heartbeat *h = &cluster->heartbeat;
    h->state = cluster_state(cluster);
    struct span loads = loads_tell(&h->loads, h->state, now, &h->has_loads);
    const struct span words[] = {
        SPAN(ROSTER_KEY),
        SPAN(VALKEY_PREFIX "loads"),
        SPAN(VALKEY_PREFIX "secret"),
        span_of(cluster->process),
        VALKEY_NUMBER(LEAST_LIFE_MS + 2 * cluster->commons->valkey->timeout_ms),
        loads,
        {(const char *)commons_secret(cluster->commons)->bytes, sizeof(struct digest)},
        VALKEY_NUMBER(h->membership.secret_at)};
    valkey_run(cluster->valkey, &h->request, heartbeat_lua, 3, words, COUNT(words));
}

static void end_beat(struct heartbeat *h) {
    valkey_request_end(&h->request);
    state_release(h->state);
    h->state = NULL;
}

static void beat(struct task *task) {
    struct cluster *cluster = CONTAINER_OF(task, struct cluster, heartbeat.task);
    struct heartbeat *h = &cluster->heartbeat;
    int64_t now = clock_now();
    if (!h->state && now >= h->due)
        send_beat(cluster, now);
    if (h->request.waits)
        return;
    if (h->request.reply && now >= cluster->down_until) {
        take_reply(cluster, h->request.reply, now);
    } else if (h->state) {
        cluster_note_down(cluster, valkey_problem(cluster->valkey));
        h->due = clock_after_ms(now, BUSY_BEAT_MS);
    }
    end_beat(h);
    if (!h->has_begun)
        sem_post(&cluster->begun);
    h->has_begun = true;
    timer_wake_by(cluster->loop, &h->timer, h->due);
}

void heartbeat_init(struct cluster *cluster) {
    struct heartbeat *h = &cluster->heartbeat;
    h->task.run = beat;
    h->timer.wake = h->request.wake = &h->task;
    if (h->membership.secret_at)
        adopt_secret(cluster);
    loop_post(cluster->loop, &h->task);
}

void heartbeat_stop(struct cluster *cluster) {
    struct heartbeat *h = &cluster->heartbeat;
    end_beat(h);
    task_cancel(&h->task);
    timer_stop(cluster->loop, &h->timer);
}
