#include "services/webhook/notifier.h"

#include <inttypes.h>
#include <stdlib.h>

#include "lib/base/log.h"
#include "lib/base/random.h"
#include "lib/net/http/fetch.h"
#include "services/webhook/webhook_request.h"

#define HEAD_LIMIT (32 * KIB)
#define SLACK_BODY_LIMIT (32 * KIB)
enum { RETRY_AFTER_MAX_S = 60, HTTP_GONE = 410 };

struct notifier {
    struct loop *loop;
    struct pool *pool;
    struct notifier_times times;
    struct notifier_counts counts;
    struct random random;
    struct link shards;
    size_t bytes;
    bool draining;
    struct task *done; /* until it is posted */
    struct task drain_task;
    struct timer drain_timer;
};

/* The messages for one webhook, kept apart so that a dead one holds up no other.
 * It lasts as long as it has any. */
struct shard {
    struct link link;
    struct notifier *notifier;
    const struct config *config;
    const struct webhook *webhook;
    struct link messages, queue;
    size_t message_count, request_count, bytes;
};

enum phase { PHASE_RESTING, PHASE_QUEUED, PHASE_SENDING };

struct message {
    struct link link, queue_link;
    struct shard *shard;
    enum phase phase;
    int tries;
    struct notifier_receipt *receipt; /* or NULL */
    int64_t due;                      /* the end of its rest, or of its try */
    struct task task;
    struct timer timer;
    struct fetch fetch;
    struct buf head;
    struct span id, body, parts[2];
    char text[]; /* the id, then the body */
};

static _Atomic int64_t lost_in_all;

int64_t notifier_lost_in_all(void) {
    return lost_in_all;
}

static void count_loss(struct notifier *notifier, const struct webhook *webhook, const char *why) {
    static _Atomic int64_t logged_at;
    int64_t so_far = ++lost_in_all;
    notifier->counts.lost++;
    if (log_is_due(&logged_at))
        log_line(LOG_WARNING,
                 "webhook \"%s\": a message was lost (%" PRId64 " so far, over all webhooks): %s",
                 webhook->name, so_far, why);
}

static void give_receipt(struct notifier *notifier, struct notifier_receipt *receipt,
                         const char *failure) {
    receipt->delivered = !failure;
    bool is_lost = failure && (receipt->is_last || receipt->is_unwanted);
    notifier->counts.lost += is_lost;
    lost_in_all += is_lost;
    error_format(&receipt->why, "%s", failure ? failure : "");
    loop_post(notifier->loop, receipt->wake);
}

static size_t size_of(struct span id, struct span body) {
    return sizeof(struct message) + id.len + body.len;
}

/* Hands the shard's free requests to those who have waited longest. */
static void admit(struct shard *shard) {
    struct notifier *notifier = shard->notifier;
    while (shard->request_count < NOTIFIER_WEBHOOK_REQUESTS && !list_is_empty(&shard->queue)) {
        struct message *message =
            CONTAINER_OF(list_shift(&shard->queue), struct message, queue_link);
        shard->request_count++;
        message->phase = PHASE_SENDING;
        message->tries++;
        message->due = clock_after_ms(clock_now(), notifier->times.timeout_ms);
        loop_post(notifier->loop, &message->task);
    }
}

static void enqueue(struct message *message) {
    message->phase = PHASE_QUEUED;
    list_append(&message->shard->queue, &message->queue_link);
    admit(message->shard);
}

static void end_try(struct message *message) {
    fetch_close(&message->fetch);
    buf_free(&message->head);
    message->shard->request_count -= message->phase == PHASE_SENDING;
    message->phase = PHASE_RESTING;
}

static void message_free(struct message *message) {
    struct shard *shard = message->shard;
    end_try(message);
    timer_stop(shard->notifier->loop, &message->timer);
    task_cancel(&message->task);
    link_remove(&message->link);
    link_remove(&message->queue_link);
    shard->message_count--;
    shard->bytes -= size_of(message->id, message->body);
    shard->notifier->bytes -= size_of(message->id, message->body);
    free(message);
}

static void shard_free(struct shard *shard) {
    link_remove(&shard->link);
    config_release(shard->config);
    free(shard);
}

static void end_drain_if_empty(struct notifier *notifier) {
    if (!notifier->done || !list_is_empty(&notifier->shards))
        return;
    timer_stop(notifier->loop, &notifier->drain_timer);
    task_cancel(&notifier->drain_task);
    loop_post(notifier->loop, notifier->done);
    notifier->done = NULL;
}

/* `failure` is NULL if it was delivered. */
static void finish(struct message *message, const char *failure) {
    struct shard *shard = message->shard;
    struct notifier *notifier = shard->notifier;
    if (message->receipt)
        give_receipt(notifier, message->receipt, failure);
    else if (failure)
        count_loss(notifier, shard->webhook, failure);
    notifier->counts.delivered += !failure;
    message_free(message);
    admit(shard);
    if (shard->message_count == 0)
        shard_free(shard);
    end_drain_if_empty(notifier);
}

static void retry(struct message *message, int64_t asked_ms, const char *failure) {
    struct notifier *notifier = message->shard->notifier;
    if (message->tries == NOTIFIER_TRIES || notifier->draining || message->receipt) {
        finish(message, failure);
        return;
    }
    double wait_ms =
        (double)notifier->times.first_wait_ms * (0.75 + random_unit(&notifier->random) / 2);
    for (int i = 1; i < message->tries; i++)
        wait_ms *= 5;
    end_try(message);
    admit(message->shard);
    message->due = clock_after_ms(clock_now(), MAX((int64_t)wait_ms, asked_ms));
    timer_wake_by(notifier->loop, &message->timer, message->due);
}

static void take_answer(struct message *message) {
    const struct http_head *head = fetch_head(&message->fetch);
    int status = head->status;
    int64_t asked_s;
    if (!span_to_count(http_header(head, "retry-after"), &asked_s))
        asked_s = 0;
    fetch_finish(&message->fetch);
    struct error failure;
    error_format(&failure, "it answered %d", status);
    if (message->receipt) {
        message->receipt->is_unwanted = status == HTTP_GONE;
        message->receipt->retry_after_ms = MIN(asked_s, RETRY_AFTER_MAX_S) * 1000;
    }
    if (status < 300 || status == HTTP_GONE)
        finish(message, status < 300 ? NULL : failure.message);
    else
        retry(message, MIN(asked_s, RETRY_AFTER_MAX_S) * 1000, failure.message);
}

/* Each try is signed anew, as receivers refuse an old timestamp. */
static bool begin_try(struct message *message) {
    const struct shard *shard = message->shard;
    webhook_add_head(&message->head, shard->webhook, message->id, clock_system_us() / 1000000,
                     message->body);
    message->parts[0] = buf_span(&message->head);
    message->parts[1] = message->body;
    struct fetch_request request = {.origin = shard->webhook->origin,
                                    .parts = message->parts,
                                    .part_count = COUNT(message->parts),
                                    .connect_timeout_ms = shard->notifier->times.timeout_ms};
    fetch_init(&message->fetch, shard->notifier->pool, &request, &message->task);
    return !message->head.failed;
}

static void continue_try(struct message *message) {
    struct error failure = {"out of memory"};
    enum fetch_event event = message->head.len || begin_try(message)
                                 ? fetch_next(&message->fetch, &failure)
                                 : FETCH_FAILED;
    if (event == FETCH_HEAD)
        take_answer(message);
    else if (event != FETCH_WAIT)
        retry(message, 0, failure.message);
    else if (clock_now() >= message->due)
        retry(message, 0, "it did not answer in time");
    else
        timer_wake_by(message->shard->notifier->loop, &message->timer, message->due);
}

static void run_message(struct task *task) {
    struct message *message = CONTAINER_OF(task, struct message, task);
    struct notifier *notifier = message->shard->notifier;
    if (message->phase == PHASE_SENDING)
        continue_try(message);
    else if (message->phase == PHASE_RESTING && clock_now() >= message->due)
        enqueue(message);
    else if (message->phase == PHASE_RESTING)
        timer_wake_by(notifier->loop, &message->timer, message->due);
}

static struct shard *find_shard(struct notifier *notifier, const struct webhook *webhook) {
    LIST_EACH(member, &notifier->shards) {
        struct shard *shard = CONTAINER_OF(member, struct shard, link);
        if (shard->webhook == webhook)
            return shard;
    }
    return NULL;
}

static struct shard *shard_new(struct notifier *notifier, const struct config *config,
                               const struct webhook *webhook) {
    struct shard *shard = malloc(sizeof *shard);
    if (!shard)
        return NULL;
    *shard =
        (struct shard){.notifier = notifier, .config = config_hold(config), .webhook = webhook};
    list_init(&shard->messages);
    list_init(&shard->queue);
    list_append(&notifier->shards, &shard->link);
    return shard;
}

static void add_message(struct shard *shard, struct message *message, struct span id,
                        struct span body, struct notifier_receipt *receipt) {
    *message = (struct message){.shard = shard,
                                .receipt = receipt,
                                .task.run = run_message,
                                .timer.wake = &message->task,
                                .head = buf_with_limit(HEAD_LIMIT),
                                .id = {message->text, id.len},
                                .body = {message->text + id.len, body.len}};
    memcpy(message->text, id.at, id.len);
    if (body.len)
        memcpy(message->text + id.len, body.at, body.len);
    list_append(&shard->messages, &message->link);
    shard->message_count++;
    shard->bytes += size_of(id, body);
    shard->notifier->bytes += size_of(id, body);
    enqueue(message);
}

/* Returns why not, or NULL. */
static const char *take_in(struct notifier *notifier, const struct config *config,
                           const struct webhook *webhook, struct span id, struct span body,
                           struct notifier_receipt *receipt) {
    struct shard *shard = find_shard(notifier, webhook);
    size_t size = size_of(id, body);
    if (!webhook_id_is_valid(id))
        return "its id is not valid";
    if (size > NOTIFIER_WEBHOOK_BYTES)
        return "it is too large";
    if (notifier->bytes + size > NOTIFIER_BYTES ||
        (shard && (shard->message_count == NOTIFIER_WEBHOOK_MESSAGES ||
                   shard->bytes + size > NOTIFIER_WEBHOOK_BYTES)))
        return "too many are waiting";
    struct message *message = malloc(size);
    if (message && !shard)
        shard = shard_new(notifier, config, webhook);
    if (!message || !shard) {
        free(message);
        return "out of memory";
    }
    add_message(shard, message, id, body, receipt);
    return NULL;
}

void notifier_try(struct notifier *notifier, const struct config *config,
                  const struct webhook *webhook, struct span id, struct span json_payload,
                  struct span slack_text, struct notifier_receipt *receipt) {
    struct buf slack = buf_with_limit(SLACK_BODY_LIMIT);
    struct span body = json_payload;
    if (webhook->format == WEBHOOK_SLACK) {
        webhook_add_slack_body(&slack, slack_text);
        body = buf_span(&slack);
    }
    const char *failure =
        slack.failed ? "out of memory" : take_in(notifier, config, webhook, id, body, receipt);
    if (failure && receipt)
        give_receipt(notifier, receipt, failure);
    else if (failure)
        count_loss(notifier, webhook, failure);
    buf_free(&slack);
}

void notifier_send(struct notifier *notifier, const struct config *config,
                   const struct webhook *webhook, struct span id, struct span json_payload,
                   struct span slack_text) {
    notifier_try(notifier, config, webhook, id, json_payload, slack_text, NULL);
}

static void give_up(struct notifier *notifier) {
    LIST_EACH(shard_link, &notifier->shards) {
        struct shard *shard = CONTAINER_OF(shard_link, struct shard, link);
        int64_t lost = 0;
        LIST_EACH(member, &shard->messages) {
            struct message *message = CONTAINER_OF(member, struct message, link);
            if (message->receipt)
                give_receipt(notifier, message->receipt, "pacer is stopping");
            lost += !message->receipt;
            message_free(message);
        }
        if (lost)
            log_line(LOG_WARNING, "webhook \"%s\": stopping with undelivered messages: %" PRId64,
                     shard->webhook->name, lost);
        notifier->counts.lost += lost;
        shard_free(shard);
    }
}

static void run_out_of_time(struct task *task) {
    struct notifier *notifier = CONTAINER_OF(task, struct notifier, drain_task);
    give_up(notifier);
    end_drain_if_empty(notifier);
}

struct notifier *notifier_new(struct loop *loop, struct pool *pool) {
    struct notifier *notifier = malloc(sizeof *notifier);
    if (!notifier)
        return NULL;
    *notifier =
        (struct notifier){.loop = loop,
                          .pool = pool,
                          .times = {.timeout_ms = 15000, .first_wait_ms = 1000, .drain_ms = 3000},
                          .random = {(uint64_t)clock_now()},
                          .drain_task.run = run_out_of_time,
                          .drain_timer.wake = &notifier->drain_task};
    list_init(&notifier->shards);
    return notifier;
}

void notifier_set_times(struct notifier *notifier, struct notifier_times times) {
    notifier->times = times;
}

struct notifier_counts notifier_counts(const struct notifier *notifier) {
    return notifier->counts;
}

void notifier_drain(struct notifier *notifier, struct task *done) {
    notifier->draining = true;
    notifier->done = done;
    LIST_EACH(shard_link, &notifier->shards) {
        LIST_EACH(member, &CONTAINER_OF(shard_link, struct shard, link)->messages) {
            struct message *message = CONTAINER_OF(member, struct message, link);
            if (message->phase == PHASE_RESTING)
                enqueue(message);
        }
    }
    timer_wake_by(notifier->loop, &notifier->drain_timer,
                  clock_after_ms(clock_now(), notifier->times.drain_ms));
    end_drain_if_empty(notifier);
}

void notifier_free(struct notifier *notifier) {
    if (!notifier)
        return;
    give_up(notifier);
    timer_stop(notifier->loop, &notifier->drain_timer);
    task_cancel(&notifier->drain_task);
    free(notifier);
}
