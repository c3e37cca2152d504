/* A job's webhook messages. Each is written in the transaction that changes the job's state, and
 * stays on disk until it is delivered or given up. A delivery is one try, made on a loop. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/policy/budget/job_policy.h"
#include "features/jobs/job_notices.h"
#include "features/jobs/runner.h"
#include "features/jobs/view.h"
#include "lib/base/log.h"

enum { JOB_DELIVERIES_MAX = 64, LEASE_S = 300 /* longer than all of them can take in one shard */ };
#define MESSAGE_MAX (64 * KIB)

struct job_delivery {
    struct link link;
    enum { JOB_DELIVERY_CLAIMED, JOB_DELIVERY_OUT, JOB_DELIVERY_BACK } stage;
    struct job_runner *runner;
    struct outpost outpost;
    struct arena memory;
    struct job_notice notice;
    struct notifier_receipt receipt;
    bool was_tried;
    struct task start, turn_back, arrive;
};

void job_delivery_announce(struct job_runner *runner, const struct job *job) {
    if (!job->webhook[0])
        return;
    const char *state = job_state_names[job->state];
    struct buf payload = buf_with_limit(MESSAGE_MAX), wording = payload, id = payload;
    char time[CLOCK_TEXT_SIZE];
    clock_format(runner->now_us, time);
    buf_printf(&id, "%s_%s", job->id, state);
    if (job->state == JOB_PAUSED) /* which can happen again */
        buf_printf(&id, "_%" PRId64, runner->now_us);
    buf_printf(&payload, "{\"type\":\"job.%s\",\"timestamp\":\"%s\",\"data\":", state, time);
    view_add_job(&payload, job, runner->now_us, &(struct view_extras){0});
    buf_add_char(&payload, '}');
    view_add_sentence(&wording, job);
    if (id.failed || payload.failed || wording.failed)
        database_fail(&runner->db, DATABASE_NO_MEMORY);
    job_notice_insert(&runner->db, &(struct job_notice){buf_span(&id), span_of(job->webhook),
                                                        buf_span(&payload), buf_span(&wording), 0});
    buf_free(&id);
    buf_free(&payload);
    buf_free(&wording);
}

static const struct webhook *find_webhook(const struct config *config, struct span name) {
    for (size_t i = 0; i < config->webhook_count; i++)
        if (span_is(name, config->webhooks[i].name))
            return &config->webhooks[i];
    return NULL;
}

static void turn_back(struct task *task) {
    struct job_delivery *delivery = CONTAINER_OF(task, struct job_delivery, turn_back);
    loop_send(delivery->runner->loop, &delivery->arrive);
}

static void start(struct task *task) {
    struct job_delivery *delivery = CONTAINER_OF(task, struct job_delivery, start);
    struct worker *worker = delivery->outpost.worker;
    const struct job_notice *notice = &delivery->notice;
    const struct webhook *webhook = find_webhook(worker->state->config, notice->webhook);
    delivery->receipt = (struct notifier_receipt){.wake = &delivery->turn_back,
                                                  .why = {"it is no longer configured"}};
    delivery->receipt.is_last = job_notice_rest_ms(notice->tries + 1, 0, 0) == NONE;
    delivery->was_tried = !http_server_is_draining(delivery->outpost.http);
    if (webhook && delivery->was_tried)
        notifier_try(worker->notifier, worker->state->config, webhook, notice->id, notice->payload,
                     notice->wording, &delivery->receipt);
    else
        turn_back(&delivery->turn_back);
}

static void arrive(struct task *task) {
    struct job_delivery *delivery = CONTAINER_OF(task, struct job_delivery, arrive);
    delivery->stage = JOB_DELIVERY_BACK;
    delivery->runner->returned_count++;
    loop_post(delivery->runner->loop, &delivery->runner->turn);
}

bool job_delivery_has_room(const struct job_runner *runner) {
    return runner->job_delivery_count - runner->returned_count < JOB_DELIVERIES_MAX;
}

static void book(struct job_runner *runner, const struct job_delivery *delivery) {
    const struct notifier_receipt *receipt = &delivery->receipt;
    struct job_notice notice = delivery->notice;
    notice.tries += delivery->was_tried;
    int64_t rest_ms = receipt->delivered || receipt->is_unwanted
                          ? NONE
                          : job_notice_rest_ms(notice.tries, receipt->retry_after_ms,
                                               random_unit(&runner->random));
    if (rest_ms != NONE)
        job_notice_defer(&runner->db, &notice, 0, runner->now_us + rest_ms * 1000);
    else
        job_notice_delete(&runner->db, &notice);
    if (rest_ms == NONE && !receipt->delivered)
        log_line(LOG_WARNING, "webhook \"%s\": the message %s was given up: %s", notice.webhook.at,
                 notice.id.at, receipt->why.message);
}

void job_delivery_book(struct job_runner *runner) {
    LIST_EACH(link, &runner->deliveries) {
        const struct job_delivery *delivery = CONTAINER_OF(link, struct job_delivery, link);
        if (delivery->stage == JOB_DELIVERY_BACK)
            book(runner, delivery);
    }
}

static void add_job_delivery(struct job_runner *runner, const struct job_notice *notice) {
    struct job_delivery *delivery = malloc(sizeof *delivery);
    if (delivery) {
        *delivery = (struct job_delivery){.runner = runner,
                                          .outpost = *job_runner_next_outpost(runner),
                                          .memory = arena_with_limit(4 * MESSAGE_MAX),
                                          .start.run = start,
                                          .turn_back.run = turn_back,
                                          .arrive.run = arrive};
        struct arena *memory = &delivery->memory;
        delivery->notice =
            (struct job_notice){arena_copy(memory, notice->id), arena_copy(memory, notice->webhook),
                                arena_copy(memory, notice->payload),
                                arena_copy(memory, notice->wording), notice->tries};
        list_append(&runner->deliveries, &delivery->link);
        runner->job_delivery_count++;
    }
    if (!delivery || delivery->memory.failed)
        database_fail(&runner->db, DATABASE_NO_MEMORY);
}

void job_delivery_claim(struct job_runner *runner) {
    int64_t room = JOB_DELIVERIES_MAX - (runner->job_delivery_count - runner->returned_count);
    struct statement *rows = job_notices_query_due(&runner->db, runner->now_us, room);
    for (struct job_notice notice; job_notices_step(rows, &notice);)
        add_job_delivery(runner, &notice);
    statement_free(rows);
    LIST_EACH(link, &runner->deliveries) {
        const struct job_delivery *delivery = CONTAINER_OF(link, struct job_delivery, link);
        if (delivery->stage == JOB_DELIVERY_CLAIMED)
            job_notice_defer(&runner->db, &delivery->notice, runner->node,
                             runner->now_us + LEASE_S * INT64_C(1000000));
    }
}

static void drop(struct job_runner *runner, struct job_delivery *delivery) {
    runner->job_delivery_count--;
    runner->returned_count -= delivery->stage == JOB_DELIVERY_BACK;
    link_remove(&delivery->link);
    arena_free(&delivery->memory);
    free(delivery);
}

void job_delivery_conclude(struct job_runner *runner, bool committed) {
    LIST_EACH(link, &runner->deliveries) {
        struct job_delivery *delivery = CONTAINER_OF(link, struct job_delivery, link);
        if (delivery->stage == (committed ? JOB_DELIVERY_BACK : JOB_DELIVERY_CLAIMED)) {
            drop(runner, delivery);
        } else if (delivery->stage == JOB_DELIVERY_CLAIMED) {
            delivery->stage = JOB_DELIVERY_OUT;
            loop_send(delivery->outpost.worker->loop, &delivery->start);
        }
    }
}

void job_delivery_forget(struct job_runner *runner) {
    LIST_EACH(link, &runner->deliveries)
        drop(runner, CONTAINER_OF(link, struct job_delivery, link));
}
