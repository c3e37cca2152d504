#include "services/webhook/notifier.h"

#include <inttypes.h>
#include <stdlib.h>

#include "lib/base/log.h"
#include "lib/base/random.h"
#include "lib/net/http/fetch.h"
#include "lib/net/http/retry_after.h"
#include "services/webhook/webhook_request.h"

#define HEAD_LIMIT (32 * KIB)
#define SLACK_BODY_LIMIT (32 * KIB)
enum { RETRY_AFTER_MAX_MS = 60000, HTTP_GONE = 410 };

struct notifier {
    struct loop *loop;
    struct pool *pool;
    struct notifier_times times;
    struct notifier_counts counts;
    struct random random;
    struct link endpoints;
    size_t bytes;
    bool draining;
    struct task *done; /* until it is posted */
    struct task drain_task;
    struct timer drain_timer;
};

/* The messages for one webhook, kept apart so that a dead one holds up no other.
 * It lasts as long as it has any. */
struct endpoint {
    struct link link;
    struct notifier *notifier;
    const struct config *config;
    const struct webhook *webhook;
    struct link messages, queue;
    size_t message_count, request_count, bytes;
};

enum phase { PHASE_BACKOFF, PHASE_QUEUED, PHASE_SENDING };

struct message {
    struct link link, queue_link;
    struct endpoint *endpoint;
    enum phase phase;
    int tries;
    struct notifier_receipt *receipt; /* or NULL */
    int64_t due;                      /* the end of its backoff, or of its try */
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

void notifier_note_loss(void) {
    lost_in_all++;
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
    error_format(&receipt->why, "%s", failure ? failure : "");
    loop_post(notifier->loop, receipt->wake);
}

static size_t size_of(struct span id, struct span body) {
    return sizeof(struct message) + id.len + body.len;
}

/* Hands the endpoint's free requests to those who have waited longest. */
static void admit(struct endpoint *endpoint) {
    struct notifier *notifier = endpoint->notifier;
    while (endpoint->request_count < NOTIFIER_WEBHOOK_REQUESTS &&
           !list_is_empty(&endpoint->queue)) {
        struct message *message =
            CONTAINER_OF(list_shift(&endpoint->queue), struct message, queue_link);
        endpoint->request_count++;
        message->phase = PHASE_SENDING;
        message->tries++;
        loop_post(notifier->loop, &message->task);
    }
}

static void enqueue(struct message *message) {
    message->phase = PHASE_QUEUED;
    list_append(&message->endpoint->queue, &message->queue_link);
    admit(message->endpoint);
}

static void end_try(struct message *message) {
    fetch_close(&message->fetch);
    buf_free(&message->head);
    message->endpoint->request_count -= message->phase == PHASE_SENDING;
    message->phase = PHASE_BACKOFF;
}

static void message_free(struct message *message) {
    struct endpoint *endpoint = message->endpoint;
    end_try(message);
    timer_stop(endpoint->notifier->loop, &message->timer);
    task_cancel(&message->task);
    link_remove(&message->link);
    link_remove(&message->queue_link);
    endpoint->message_count--;
    endpoint->bytes -= size_of(message->id, message->body);
    endpoint->notifier->bytes -= size_of(message->id, message->body);
    free(message);
}

static void endpoint_free(struct endpoint *endpoint) {
    link_remove(&endpoint->link);
    config_release(endpoint->config);
    free(endpoint);
}

static void end_drain_if_empty(struct notifier *notifier) {
    if (!notifier->done || !list_is_empty(&notifier->endpoints))
        return;
    timer_stop(notifier->loop, &notifier->drain_timer);
    task_cancel(&notifier->drain_task);
    loop_post(notifier->loop, notifier->done);
    notifier->done = NULL;
}

/* `failure` is NULL if it was delivered. */
static void finish(struct message *message, const char *failure) {
    struct endpoint *endpoint = message->endpoint;
    struct notifier *notifier = endpoint->notifier;
    if (message->receipt)
        give_receipt(notifier, message->receipt, failure);
    else if (failure)
        count_loss(notifier, endpoint->webhook, failure);
    notifier->counts.delivered += !failure;
    message_free(message);
    admit(endpoint);
    if (endpoint->message_count == 0)
        endpoint_free(endpoint);
    end_drain_if_empty(notifier);
}

static void retry(struct message *message, int64_t asked_ms, const char *failure) {
    struct notifier *notifier = message->endpoint->notifier;
    if (message->tries == NOTIFIER_TRIES || notifier->draining || message->receipt) {
        finish(message, failure);
        return;
    }
    double wait_ms =
        (double)notifier->times.first_wait_ms * (0.75 + random_unit(&notifier->random) / 2);
    for (int i = 1; i < message->tries; i++)
        wait_ms *= 5;
    end_try(message);
    admit(message->endpoint);
    message->due = clock_after_ms(clock_now(), MAX((int64_t)wait_ms, asked_ms));
    timer_wake_by(notifier->loop, &message->timer, message->due);
}

static void take_answer(struct message *message) {
    const struct http_head *head = fetch_head(&message->fetch);
    int status = head->status;
    int64_t asked_ms = retry_after_ms(head, clock_system_us() / 1000000);
    fetch_finish(&message->fetch);
    struct error failure;
    error_format(&failure, "it answered %d", status);
    if (message->receipt) {
        message->receipt->status = status;
        message->receipt->retry_after_ms = asked_ms;
    }
    if (status < 300 || status == HTTP_GONE)
        finish(message, status < 300 ? NULL : failure.message);
    else
        retry(message, MIN(asked_ms, RETRY_AFTER_MAX_MS), failure.message);
}

/* Each try is signed anew, as receivers refuse an old timestamp. */
static bool begin_try(struct message *message) {
    const struct endpoint *endpoint = message->endpoint;
    webhook_add_head(&message->head, endpoint->webhook, message->id, clock_system_us() / 1000000,
                     message->body);
    message->due = clock_after_ms(clock_now(), endpoint->notifier->times.timeout_ms);
    message->parts[0] = buf_span(&message->head);
    message->parts[1] = message->body;
    struct fetch_request request = {.origin = endpoint->webhook->origin,
                                    .parts = message->parts,
                                    .part_count = COUNT(message->parts),
                                    .connect_timeout_ms = endpoint->notifier->times.timeout_ms};
    fetch_init(&message->fetch, endpoint->notifier->pool, &request, &message->task);
    return !message->head.failed;
}

static void continue_try(struct message *message) {
    struct error failure = {"out of memory"};
    /* If this loop was the slow one, the answer is waiting. */
    if (message->fetch.connection && clock_now() >= message->due)
        message->fetch.connection->socket->readable = true;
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
        timer_wake_by(message->endpoint->notifier->loop, &message->timer, message->due);
}

static void run_message(struct task *task) {
    struct message *message = CONTAINER_OF(task, struct message, task);
    struct notifier *notifier = message->endpoint->notifier;
    if (message->phase == PHASE_SENDING)
        continue_try(message);
    else if (message->phase == PHASE_BACKOFF && clock_now() >= message->due)
        enqueue(message);
    else if (message->phase == PHASE_BACKOFF)
        timer_wake_by(notifier->loop, &message->timer, message->due);
}

static struct endpoint *find_endpoint(struct notifier *notifier, const struct webhook *webhook) {
    LIST_EACH(member, &notifier->endpoints) {
        struct endpoint *endpoint = CONTAINER_OF(member, struct endpoint, link);
        if (endpoint->webhook == webhook)
            return endpoint;
    }
    return NULL;
}

static struct endpoint *endpoint_new(struct notifier *notifier, const struct config *config,
                                     const struct webhook *webhook) {
    struct endpoint *endpoint = malloc(sizeof *endpoint);
    if (!endpoint)
        return NULL;
    *endpoint =
        (struct endpoint){.notifier = notifier, .config = config_hold(config), .webhook = webhook};
    list_init(&endpoint->messages);
    list_init(&endpoint->queue);
    list_append(&notifier->endpoints, &endpoint->link);
    return endpoint;
}

static void add_message(struct endpoint *endpoint, struct message *message, struct span id,
                        struct span body, struct notifier_receipt *receipt) {
    *message = (struct message){.endpoint = endpoint,
                                .receipt = receipt,
                                .task.run = run_message,
                                .timer.wake = &message->task,
                                .head = buf_with_limit(HEAD_LIMIT),
                                .id = {message->text, id.len},
                                .body = {message->text + id.len, body.len}};
    memcpy(message->text, id.at, id.len);
    if (body.len)
        memcpy(message->text + id.len, body.at, body.len);
    list_append(&endpoint->messages, &message->link);
    endpoint->message_count++;
    endpoint->bytes += size_of(id, body);
    endpoint->notifier->bytes += size_of(id, body);
    enqueue(message);
}

/* Returns why not, or NULL. */
static const char *accept_message(struct notifier *notifier, const struct config *config,
                                  const struct webhook *webhook, struct span id, struct span body,
                                  struct notifier_receipt *receipt) {
    struct endpoint *endpoint = find_endpoint(notifier, webhook);
    size_t size = size_of(id, body);
    if (!webhook_id_is_valid(id))
        return "its id is not valid";
    if (size > NOTIFIER_WEBHOOK_BYTES)
        return "it is too large";
    if (notifier->bytes + size > NOTIFIER_BYTES ||
        (endpoint && (endpoint->message_count == NOTIFIER_WEBHOOK_MESSAGES ||
                      endpoint->bytes + size > NOTIFIER_WEBHOOK_BYTES)))
        return "too many are waiting";
    struct message *message = malloc(size);
    if (message && !endpoint)
        endpoint = endpoint_new(notifier, config, webhook);
    if (!message || !endpoint) {
        free(message);
        return "out of memory";
    }
    add_message(endpoint, message, id, body, receipt);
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
    const char *failure = slack.failed
                              ? "out of memory"
                              : accept_message(notifier, config, webhook, id, body, receipt);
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

void notifier_cancel(struct notifier *notifier) {
    LIST_EACH(endpoint_link, &notifier->endpoints) {
        struct endpoint *endpoint = CONTAINER_OF(endpoint_link, struct endpoint, link);
        int64_t lost = 0;
        LIST_EACH(member, &endpoint->messages) {
            struct message *message = CONTAINER_OF(member, struct message, link);
            if (message->receipt) {
                message->receipt->was_cancelled = true;
                give_receipt(notifier, message->receipt, "it was cancelled");
            }
            lost += !message->receipt;
            message_free(message);
        }
        if (lost)
            log_line(LOG_WARNING, "webhook \"%s\": stopping with undelivered messages: %" PRId64,
                     endpoint->webhook->name, lost);
        notifier->counts.lost += lost;
        endpoint_free(endpoint);
    }
}

static void run_out_of_time(struct task *task) {
    struct notifier *notifier = CONTAINER_OF(task, struct notifier, drain_task);
    notifier_cancel(notifier);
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
    list_init(&notifier->endpoints);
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
    LIST_EACH(endpoint_link, &notifier->endpoints) {
        LIST_EACH(member, &CONTAINER_OF(endpoint_link, struct endpoint, link)->messages) {
            struct message *message = CONTAINER_OF(member, struct message, link);
            if (message->phase == PHASE_BACKOFF)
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
    notifier_cancel(notifier);
    timer_stop(notifier->loop, &notifier->drain_timer);
    task_cancel(&notifier->drain_task);
    free(notifier);
}
