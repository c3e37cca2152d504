#include "services/runs/run_link.h"

#include <stdlib.h>

#include "core/trace/request_id.h"
#include "core/trace/wire.h"
#include "lib/base/arena.h"
#include "services/runs/run_rows.h"
#include "services/runs/run_share.h"
#include "services/store/store.h"

#define PENDING_MAX (2 * MIB)

static bool keep(struct run_link *link, struct span part) {
    struct run *run = link->run;
    run_lock(run);
    enum run_taking taking = run_take(run, part, FROM_THIS_NODE);
    int64_t closes_us = taking == RUN_ELSEWHERE ? 0 : run_log_closes_us(&run->log);
    run_unlock(run);
    if (taking == RUN_NO_ROOM || link->is_transient)
        return taking != RUN_NO_ROOM;
    struct buf note = buf_with_limit(2 * (size_t)RUN_RECORD_MAX);
    runs_write_note(&note, run->tenant, run->id, part, closes_us, link->latest_only);
    if (!note.failed)
        store_add_note(link->host->store, link->host->shard, NOTE_RUN_PART, buf_span(&note));
    buf_free(&note);
    return true;
}

static void keep_pending(struct run_link *link) {
    struct wire_value value;
    link->lacked_room |= link->pending.failed;
    for (struct span rest = buf_span(&link->pending); rest.len && wire_take(&rest, &value);) {
        if (value.tag != RUN_PART_STATUS) {
            link->lacked_room |= !keep(link, value.bytes);
            continue;
        }
        run_lock(link->run);
        run_take_status(link->run, value.bytes);
        run_unlock(link->run);
    }
    buf_free(&link->pending);
}

void run_link_queue(struct run_link *link, const struct run_part *part) {
    size_t start = wire_open(&link->pending, (uint64_t)part->kind);
    run_part_encode(part, &link->pending);
    wire_close(&link->pending, start);
}

void run_link_exchange(struct run_link *link) {
    struct valkey *valkey = link->host->valkey;
    link->is_behind = false;
    link->is_exchanging =
        valkey && run_share_send(valkey, &link->request, link->run, buf_span(&link->pending));
    if (!link->is_exchanging)
        keep_pending(link);
}

void run_link_stop_waiting(struct run_link *link) {
    link->is_exchanging = false;
    valkey_request_end(&link->request);
    keep_pending(link);
}

static void advance(struct task *task) {
    struct run_link *link = CONTAINER_OF(task, struct run_link, task);
    if (link->is_exchanging && !link->request.waits) {
        bool was_lost = run_share_take(link->run, link->request.reply);
        run_link_stop_waiting(link);
        if (was_lost)
            run_share_send(link->host->valkey, NULL, link->run, SPAN_NONE);
        loop_post(link->host->loop, link->wake);
    }
    if (link->is_behind && !link->is_exchanging)
        run_link_exchange(link);
}

bool run_link_open(struct run_link *link, const struct run_host *host, struct span tenant,
                   struct span id, struct task *wake) {
    link->host = host;
    link->wake = wake;
    link->pending = buf_with_limit(PENDING_MAX);
    link->task.run = advance;
    link->request.wake = &link->task;
    link->run = runs_hold(link->host->runs, tenant, id, link->host->most);
    return link->run != NULL;
}

bool run_link_add_now(struct run_link *link, const struct run_part *part) {
    struct buf bytes = buf_with_limit(RUN_RECORD_MAX);
    run_part_encode(part, &bytes);
    bool is_kept = !bytes.failed && keep(link, buf_span(&bytes));
    if (is_kept && link->host->valkey)
        run_share_send(link->host->valkey, NULL, link->run, SPAN_NONE);
    buf_free(&bytes);
    return is_kept;
}

static void on_change(struct task *task) {
    struct run_link *link = CONTAINER_OF(task, struct run_link, watch.task);
    run_lock(link->run);
    link->watch.is_sent = false;
    run_unlock(link->run);
    loop_post(link->host->loop, link->wake);
}

/* A message is a status, or else says that there are new parts. */
static void hear(struct valkey_subscription *subscription, struct span message) {
    struct run_link *link = CONTAINER_OF(subscription, struct run_link, subscription);
    if (message.len) {
        run_lock(link->run);
        run_take_status(link->run, message);
        run_unlock(link->run);
        return;
    }
    link->is_behind = true;
    loop_post(link->host->loop, &link->task);
}

void run_link_listen(struct run_link *link) {
    struct valkey *valkey = link->host->valkey;
    if (link->watch.loop)
        return;
    link->watch = (struct run_watch){.loop = link->host->loop, .task.run = on_change};
    run_lock(link->run);
    list_append(&link->run->watches, &link->watch.link);
    run_unlock(link->run);
    if (!valkey)
        return;
    link->subscription =
        (struct valkey_subscription){run_share_channel(valkey, link->run), .hear = hear};
    (void)!valkey_subscribe(valkey, &link->subscription); /* or else it still hears this node */
}

void run_link_close(struct run_link *link) {
    const struct run_host *host = link->host;
    if (!link->run)
        return;
    valkey_unsubscribe(host->valkey, &link->subscription);
    run_link_stop_waiting(link);
    if (link->watch.loop) {
        run_lock(link->run);
        link_remove(&link->watch.link);
        run_unlock(link->run);
        loop_recall(host->loop, &link->watch.task);
    }
    task_cancel(&link->task);
    runs_release(host->runs, link->run);
    *link = (struct run_link){0};
}

bool run_key_allows(const struct config *config, const struct access_key *key, struct span name) {
    if (!name.at)
        return true;
    const struct workflow *workflow = config_workflow(config, name);
    return access_key_allows(key, !workflow && config->any_workflow ? config->default_workflow
                                                                    : workflow);
}

void run_link_encode_owner(const struct workflow *workflow, struct span name, struct span tier,
                           struct span user, struct buf *out) {
    const struct run_budget *budget = &workflow->run;
    run_owner_encode(&(struct run_owner){.workflow = name,
                                         .tier = tier,
                                         .user = user,
                                         .target_ms = budget->target_ms,
                                         .max_total_ms = budget->max_total_ms,
                                         .max_calls = budget->max_calls,
                                         .max_repeats = budget->max_repeats,
                                         .max_tool_failures = budget->max_tool_failures,
                                         .idle_ms = budget->idle_ms,
                                         .wraps_up = budget->on_limit == LIMIT_WRAP_UP,
                                         .max_cost_usd = budget->max_cost_usd,
                                         .error_budget = workflow->budget.error_budget},
                     out);
}

/* An approval on its way to a loop. */
struct approval_task {
    struct task task;
    const struct run_host *host;
    struct arena text;
    struct span tenant, run;
    struct run_part part;
};

static void add_approval(struct task *task) {
    struct approval_task *sent = CONTAINER_OF(task, struct approval_task, task);
    struct run_link link = {0};
    if (!sent->text.failed && run_link_open(&link, sent->host, sent->tenant, sent->run, NULL))
        run_link_add_now(&link, &sent->part);
    run_link_close(&link);
    arena_free(&sent->text);
    free(sent);
}

void run_send_approval(const struct run_host *host, const struct run_approval *approval) {
    struct approval_task *sent = malloc(sizeof *sent);
    if (!sent)
        return;
    *sent = (struct approval_task){.task.run = add_approval,
                                   .host = host,
                                   .text = arena_with_limit(16 * KIB),
                                   .part = run_part_new(RUN_PART_SPAN)};
    sent->tenant = arena_copy(&sent->text, approval->tenant);
    sent->run = arena_copy(&sent->text, approval->run);
    sent->part.name = arena_copy(&sent->text, approval->job);
    sent->part.id = request_id_floor(approval->job_created_us) +
                    (int64_t)(span_hash(approval->job) % (1 << REQUEST_ID_TAG_BITS));
    sent->part.flags =
        (approval->is_pending ? PART_OPEN : 0) | (approval->was_denied ? PART_FAILED : 0);
    sent->part.time = TIME_APPROVAL;
    sent->part.start_us = approval->start_us;
    sent->part.duration_us = MAX(approval->end_us - approval->start_us, 0);
    loop_send(host->loop, &sent->task);
}
