/* A job's webhook messages. Each is written in the transaction that changes the job's state, and
 * stays on disk until it is delivered or given up. A courier is one try, made on a loop. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/policy/budget/job_policy.h"
#include "features/jobs/job_notices.h"
#include "features/jobs/runner.h"
#include "features/jobs/view.h"
#include "lib/base/log.h"

enum { COURIERS_MAX = 64, LEASE_S = 300 /* longer than all of them can take in one lane */ };
#define MESSAGE_MAX (64 * KIB)

struct courier {
    struct link link;
    enum { COURIER_CLAIMED, COURIER_OUT, COURIER_BACK } stage;
    struct office *office;
    struct outpost outpost;
    struct arena memory;
    struct job_notice notice;
    struct notifier_receipt receipt;
    bool was_tried;
    struct task start, turn_back, arrive;
};

void courier_announce(struct office *office, const struct job *job) {
    if (!job->webhook[0])
        return;
    const char *state = job_state_names[job->state];
    struct buf payload = buf_with_limit(MESSAGE_MAX), wording = payload, id = payload;
    char time[CLOCK_TEXT_SIZE];
    clock_format(office->now_us, time);
    buf_printf(&id, "%s_%s", job->id, state);
    if (job->state == JOB_PAUSED) /* which can happen again */
        buf_printf(&id, "_%" PRId64, office->now_us);
    buf_printf(&payload, "{\"type\":\"job.%s\",\"timestamp\":\"%s\",\"data\":", state, time);
    view_add_job(&payload, job, office->now_us, &(struct view_extras){0});
    buf_add_char(&payload, '}');
    view_add_sentence(&wording, job);
    if (id.failed || payload.failed || wording.failed)
        database_fail(&office->db, DATABASE_NO_MEMORY);
    job_notice_insert(&office->db, &(struct job_notice){buf_span(&id), span_of(job->webhook),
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
    struct courier *courier = CONTAINER_OF(task, struct courier, turn_back);
    loop_send(courier->office->loop, &courier->arrive);
}

static void start(struct task *task) {
    struct courier *courier = CONTAINER_OF(task, struct courier, start);
    struct worker *worker = courier->outpost.worker;
    const struct job_notice *notice = &courier->notice;
    const struct webhook *webhook = find_webhook(worker->state->config, notice->webhook);
    courier->receipt = (struct notifier_receipt){.wake = &courier->turn_back,
                                                 .why = {"it is no longer configured"}};
    courier->receipt.is_last = job_notice_rest_ms(notice->tries + 1, 0, 0) == NONE;
    courier->was_tried = !http_server_is_draining(courier->outpost.http);
    if (webhook && courier->was_tried)
        notifier_try(worker->notifier, worker->state->config, webhook, notice->id, notice->payload,
                     notice->wording, &courier->receipt);
    else
        turn_back(&courier->turn_back);
}

static void arrive(struct task *task) {
    struct courier *courier = CONTAINER_OF(task, struct courier, arrive);
    courier->stage = COURIER_BACK;
    courier->office->returned_count++;
    loop_post(courier->office->loop, &courier->office->turn);
}

bool courier_has_room(const struct office *office) {
    return office->courier_count - office->returned_count < COURIERS_MAX;
}

static void book(struct office *office, const struct courier *courier) {
    const struct notifier_receipt *receipt = &courier->receipt;
    struct job_notice notice = courier->notice;
    notice.tries += courier->was_tried;
    int64_t rest_ms = receipt->delivered || receipt->is_unwanted
                          ? NONE
                          : job_notice_rest_ms(notice.tries, receipt->retry_after_ms,
                                               random_unit(&office->random));
    if (rest_ms != NONE)
        job_notice_defer(&office->db, &notice, 0, office->now_us + rest_ms * 1000);
    else
        job_notice_delete(&office->db, &notice);
    if (rest_ms == NONE && !receipt->delivered)
        log_line(LOG_WARNING, "webhook \"%s\": the message %s was given up: %s", notice.webhook.at,
                 notice.id.at, receipt->why.message);
}

void courier_book(struct office *office) {
    LIST_EACH(link, &office->couriers) {
        const struct courier *courier = CONTAINER_OF(link, struct courier, link);
        if (courier->stage == COURIER_BACK)
            book(office, courier);
    }
}

static void add_courier(struct office *office, const struct job_notice *notice) {
    struct courier *courier = malloc(sizeof *courier);
    if (courier) {
        *courier = (struct courier){.office = office,
                                    .outpost = *office_next_outpost(office),
                                    .memory = arena_with_limit(4 * MESSAGE_MAX),
                                    .start.run = start,
                                    .turn_back.run = turn_back,
                                    .arrive.run = arrive};
        struct arena *memory = &courier->memory;
        courier->notice =
            (struct job_notice){arena_copy(memory, notice->id), arena_copy(memory, notice->webhook),
                                arena_copy(memory, notice->payload),
                                arena_copy(memory, notice->wording), notice->tries};
        list_append(&office->couriers, &courier->link);
        office->courier_count++;
    }
    if (!courier || courier->memory.failed)
        database_fail(&office->db, DATABASE_NO_MEMORY);
}

void courier_claim(struct office *office) {
    int64_t room = COURIERS_MAX - (office->courier_count - office->returned_count);
    struct statement *rows = job_notices_query_due(&office->db, office->now_us, room);
    for (struct job_notice notice; job_notices_step(rows, &notice);)
        add_courier(office, &notice);
    statement_free(rows);
    LIST_EACH(link, &office->couriers) {
        const struct courier *courier = CONTAINER_OF(link, struct courier, link);
        if (courier->stage == COURIER_CLAIMED)
            job_notice_defer(&office->db, &courier->notice, office->node,
                             office->now_us + LEASE_S * INT64_C(1000000));
    }
}

static void drop(struct office *office, struct courier *courier) {
    office->courier_count--;
    office->returned_count -= courier->stage == COURIER_BACK;
    link_remove(&courier->link);
    arena_free(&courier->memory);
    free(courier);
}

void courier_conclude(struct office *office, bool committed) {
    LIST_EACH(link, &office->couriers) {
        struct courier *courier = CONTAINER_OF(link, struct courier, link);
        if (courier->stage == (committed ? COURIER_BACK : COURIER_CLAIMED)) {
            drop(office, courier);
        } else if (courier->stage == COURIER_CLAIMED) {
            courier->stage = COURIER_OUT;
            loop_send(courier->outpost.worker->loop, &courier->start);
        }
    }
}

void courier_forget(struct office *office) {
    LIST_EACH(link, &office->couriers)
        drop(office, CONTAINER_OF(link, struct courier, link));
}
