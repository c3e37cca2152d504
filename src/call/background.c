#include "call/background.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "call/attempts/record.h"
#include "core/api/codec.h"
#include "core/config/wildcard.h"
#include "core/trace/request_id.h"
#include "core/trace/wire.h"
#include "lib/base/log.h"
#include "lib/net/http/background_loop.h"
#include "lib/net/http/fetch.h"
#include "services/quota/spend_flusher.h"
#include "services/store/schema.h"
#include "services/upstream/provider.h"

enum { RESPONSES_MAX = 20000, POLLS_AT_ONCE = 8 };
enum { TICK_MS = 250, POLL_LEAST_MS = 1000, POLL_MOST_MS = 30000, POLL_TIMEOUT_MS = 30000 };
#define GIVE_UP_US US_PER_DAY
#define RECORD_BYTES_MAX (8 * KIB)

/* Stored on disk. The labels follow the last. */
enum {
    TAG_ID,
    TAG_UPSTREAM,
    TAG_REPLICA,
    TAG_BEGAN,
    TAG_UNBOUNDED,
    TAG_INPUT,
    TAG_OUTPUT,
    TAG_NANOS,
    TAG_LABELS = 32
};

struct held {
    struct link link;
    int64_t key, due;
    bool is_overdue;
    struct open_response response; /* borrows `record` */
    char record[];
};

struct poll {
    int64_t key; /* 0 while it is free */
    const struct config *config;
    struct fetch fetch;
    struct buf request, body;
    struct span part;
    int status;
    int64_t deadline;
};

struct background {
    struct ledger *ledger;
    struct credentials *credentials;
    struct background_loop thread;
    _Atomic int64_t count, logged_at;

    pthread_mutex_t lock; /* guards the next two */
    const struct config *config;
    struct link held;

    struct task task; /* this and the rest are the thread's */
    struct timer timer;
    struct jdoc doc;
    struct poll polls[POLLS_AT_ONCE];
};

static void encode(const struct open_response *r, struct buf *out) {
    wire_add_bytes(out, TAG_ID, r->id);
    wire_add_bytes(out, TAG_UPSTREAM, r->upstream);
    const int64_t numbers[] = {r->replica,
                               r->began_us,
                               r->entry.unbounded,
                               r->entry.figures[USED_INPUT],
                               r->entry.figures[USED_OUTPUT],
                               r->entry.figures[USED_NANOS]};
    for (size_t i = 0; i < COUNT(numbers); i++)
        wire_add_number(out, TAG_REPLICA + i, (uint64_t)numbers[i]);
    for (size_t label = 0; label < LEDGER_LABELS; label++)
        wire_add_bytes(out, TAG_LABELS + label, r->entry.labels[label]);
}

static bool decode(struct span bytes, struct open_response *r) {
    struct wire_value values[TAG_LABELS + LEDGER_LABELS] = {0};
    for (struct wire_value value; bytes.len;) {
        if (!wire_take(&bytes, &value) || value.bytes.len > IDENTIFIER_MAX)
            return false;
        if (value.tag < COUNT(values))
            values[value.tag] = value;
    }
    *r = (struct open_response){
        .entry = {.unbounded = (unsigned)values[TAG_UNBOUNDED].number,
                  .figures = {[USED_INPUT] = (int64_t)values[TAG_INPUT].number,
                              [USED_OUTPUT] = (int64_t)values[TAG_OUTPUT].number,
                              [USED_NANOS] = (int64_t)values[TAG_NANOS].number}},
        .id = values[TAG_ID].bytes,
        .upstream = values[TAG_UPSTREAM].bytes,
        .replica = (int64_t)values[TAG_REPLICA].number,
        .began_us = (int64_t)values[TAG_BEGAN].number};
    for (size_t label = 0; label < LEDGER_LABELS; label++)
        r->entry.labels[label] = values[TAG_LABELS + label].bytes;
    return true;
}

static void change_hold(struct background *b, const struct ledger_entry *most, int64_t sign,
                        int64_t tokens_used) {
    ledger_hold(b->ledger, most->labels[BY_TENANT], most->labels[BY_USER],
                sign * most->figures[USED_NANOS], sign * most->figures[USED_OUTPUT], tokens_used,
                quota_time_now());
}

/* With the lock. */
static bool hold(struct background *b, int64_t key, struct span record) {
    struct held *held = calloc(1, sizeof *held + record.len);
    if (held)
        memcpy(held->record, record.at, record.len);
    if (!held || !decode((struct span){held->record, record.len}, &held->response)) {
        free(held);
        return false;
    }
    held->key = key;
    held->due = clock_after_ms(clock_now(), POLL_LEAST_MS);
    list_append(&b->held, &held->link);
    b->count++;
    change_hold(b, &held->response.entry, 1, 0);
    return true;
}

/* Without `usage`, it records the most that the response can have used, as an estimate. */
static int64_t record_use(struct background *b, int64_t key, const struct open_response *response,
                          const struct usage *usage, struct cost cost) {
    struct ledger_entry entry = response->entry;
    struct quota_time time = quota_time_now();
    entry.day = time.day;
    entry.owed_to = ALL_SCOPES;
    if (usage)
        record_fill_entry(&entry, usage, cost);
    else
        ledger_entry_mark_estimated(&entry);
    entry.figures[USED_ATTEMPTS] = 1;
    ledger_record_response(b->ledger, key, SPAN_NONE, &entry);
    ledger_catch_up(b->ledger, time);
    return usage ? entry.figures[USED_OUTPUT] : 0;
}

/* With the lock. */
static void settle(struct background *b, struct held *held, const struct usage *usage,
                   struct cost cost) {
    change_hold(b, &held->response.entry, -1,
                record_use(b, held->key, &held->response, usage, cost));
    link_remove(&held->link);
    b->count--;
    free(held);
}

static void give_up(struct background *b, struct held *held, const char *why) {
    if (log_is_due(&b->logged_at))
        log_line(LOG_WARNING, "a background response is booked at the most that it can cost, as %s",
                 why);
    settle(b, held, NULL, (struct cost){0});
}

void background_add(struct background *b, const struct open_response *response) {
    struct buf record = buf_with_limit(RECORD_BYTES_MAX);
    int64_t key = request_id_next();
    if (buf_reserve(&record, KIB))
        encode(response, &record);
    pthread_mutex_lock(&b->lock);
    if (!record.failed && b->count < RESPONSES_MAX && hold(b, key, buf_span(&record)))
        ledger_record_response(b->ledger, key, buf_span(&record), NULL);
    else
        record_use(b, key, response, NULL, (struct cost){0});
    pthread_mutex_unlock(&b->lock);
    buf_free(&record);
    background_loop_call(&b->thread);
}

/* With the lock. By its key, or else by its id. */
static struct held *find(struct background *b, int64_t key, struct span id) {
    LIST_EACH(link, &b->held) {
        struct held *held = CONTAINER_OF(link, struct held, link);
        if (key ? held->key == key : span_equal(held->response.id, id))
            return held;
    }
    return NULL;
}

bool background_has(struct background *b, struct span id) {
    if (!b->count)
        return false;
    pthread_mutex_lock(&b->lock);
    bool has = find(b, 0, id) != NULL;
    pthread_mutex_unlock(&b->lock);
    return has;
}

static struct cost cost_of(const struct background *b, const struct held *held,
                           const struct reply *reply, const struct usage *usage) {
    const struct ledger_entry *most = &held->response.entry;
    const struct model *model = config_model(b->config, most->labels[BY_MODEL]);
    if (!model) /* then it is priced by the reply's name */
        model = wildcard_find(b->config, most->labels[BY_MODEL]);
    struct cost cost = {NAN, false};
    if (model)
        cost = cost_of_reply(b->config, model, reply->model, &reply->billing, usage,
                             clock_unix_us() / 1000000);
    if (isnan(cost.usd) && most->figures[USED_NANOS]) /* a reload has taken its price away */
        return (struct cost){(double)most->figures[USED_NANOS] / NANOS_PER_USD, true};
    return cost;
}

static void take_reply(struct background *b, int64_t key, struct span id, struct span body,
                       struct jdoc *doc) {
    static const char *const ends[] = {"completed", "incomplete", "failed", "cancelled"};
    const struct jnode *json = jdoc_scan(doc, body);
    if (jnode_index(jnode_get(json, "status"), ends, COUNT(ends)) == NONE)
        return;
    struct arena names = arena_with_limit(64 * KIB);
    struct reply reply;
    reply_init(&reply, API_RESPONSES, 1, 0, &names);
    /* Not reply_read_whole, which stops at the error of one that has failed. */
    codecs[API_RESPONSES]->observe_whole(&reply, &(struct reply_step){.json = json});
    reply.all_finished = true;
    pthread_mutex_lock(&b->lock);
    struct held *held = find(b, key, id);
    if (held) {
        struct usage usage = reply_usage(&reply, held->response.entry.figures[USED_INPUT]);
        settle(b, held, &usage, cost_of(b, held, &reply, &usage));
    }
    pthread_mutex_unlock(&b->lock);
    reply_free(&reply);
    arena_free(&names);
}

void background_observe(struct background *b, struct span id, struct span body, struct jdoc *doc) {
    take_reply(b, 0, id, body, doc);
}

/* NULL if pacer cannot ask it by itself. */
static const struct upstream *upstream_of(const struct config *config,
                                          const struct open_response *response, size_t *replica) {
    for (size_t i = 0; i < config->upstream_count; i++) {
        const struct upstream *upstream = &config->upstreams[i];
        if (!span_is(response->upstream, upstream->name) || upstream->forward_auth)
            continue;
        *replica = upstream->replica_count - 1;
        while (*replica && background_replica_hash(upstream, *replica) != response->replica)
            --*replica;
        return upstream;
    }
    return NULL;
}

/* With the lock. */
static void start_poll(struct background *b, struct poll *poll, const struct held *held) {
    size_t replica;
    const struct upstream *upstream = upstream_of(b->config, &held->response, &replica);
    if (!upstream)
        return;
    char path[IDENTIFIER_MAX + 16];
    snprintf(path, sizeof path, "/responses/%.*s", SPAN_ARG(held->response.id));
    *poll = (struct poll){held->key, config_hold(b->config), .request = buf_with_limit(MIB),
                          .body = buf_with_limit((size_t)b->config->limits.reply),
                          .deadline = clock_after_ms(clock_now(), POLL_TIMEOUT_MS)};
    provider_write_head(&poll->request,
                        &(struct upstream_request){upstream, replica, .api = API_RESPONSES,
                                                   .method = SPAN("GET"), .path = span_of(path)});
    poll->part = buf_span(&poll->request);
    struct fetch_request request = {
        upstream->replicas[replica], &poll->part, 1,
        .connect_timeout_ms = upstream->connect_timeout_ms,
        .signer = signer_for(b->credentials, b->config, upstream, replica, API_RESPONSES)};
    fetch_init(&poll->fetch, b->thread.pool, &request, &b->task);
    loop_post(b->thread.loop, &b->task);
}

static void end_poll(struct poll *poll) {
    fetch_close(&poll->fetch);
    buf_free(&poll->request);
    buf_free(&poll->body);
    config_release(poll->config);
    poll->key = 0;
}

static void advance_poll(struct background *b, struct poll *poll) {
    struct error why;
    enum fetch_event event = poll->request.failed ? FETCH_FAILED : FETCH_DATA;
    while ((event == FETCH_DATA || event == FETCH_HEAD) && !poll->body.failed) {
        event = fetch_next(&poll->fetch, &why);
        if (event == FETCH_HEAD)
            poll->status = fetch_head(&poll->fetch)->status;
        else if (event == FETCH_DATA)
            buf_add(&poll->body, poll->fetch.data);
    }
    if (event == FETCH_WAIT && clock_now() < poll->deadline)
        return;
    if (event == FETCH_END && poll->status == 200)
        take_reply(b, poll->key, SPAN_NONE, buf_span(&poll->body), &b->doc);
    pthread_mutex_lock(&b->lock);
    struct held *held = poll->status == 404 ? find(b, poll->key, SPAN_NONE) : NULL;
    /* Not at once, as it may be too new for the provider to find, or a client's fetch on its way.
     */
    if (held && clock_unix_us() - held->response.began_us > US_PER_MINUTE)
        give_up(b, held, "its provider no longer has it");
    pthread_mutex_unlock(&b->lock);
    end_poll(poll);
}

/* Those that were looked at go to the back, so that each gets its turn. */
static void start_due_polls(struct background *b) {
    int64_t now = clock_now(), now_us = clock_unix_us() - clock_doubt_us();
    struct poll *poll = b->polls;
    pthread_mutex_lock(&b->lock);
    for (int64_t left = b->count; left; left--) {
        while (poll < b->polls + POLLS_AT_ONCE && poll->key)
            poll++;
        if (poll == b->polls + POLLS_AT_ONCE)
            break;
        struct held *held = CONTAINER_OF(list_shift(&b->held), struct held, link);
        list_append(&b->held, &held->link);
        int64_t age_us = now_us - held->response.began_us;
        if (now < held->due)
            continue;
        /* After a long stop, the provider is asked once before the time counts. */
        if (age_us > GIVE_UP_US && held->is_overdue) {
            give_up(b, held, "its usage was not seen within a day");
            continue;
        }
        held->is_overdue = age_us > GIVE_UP_US;
        held->due = clock_after_ms(now, MIN(MAX(age_us / 8000, POLL_LEAST_MS), POLL_MOST_MS));
        start_poll(b, poll, held);
    }
    pthread_mutex_unlock(&b->lock);
}

static void run(struct task *task) {
    struct background *b = CONTAINER_OF(task, struct background, task);
    bool is_stopping = b->thread.stop_asked_at, is_busy = false;
    for (struct poll *poll = b->polls; poll < b->polls + POLLS_AT_ONCE; poll++) {
        if (poll->key && is_stopping)
            end_poll(poll);
        else if (poll->key)
            advance_poll(b, poll);
        is_busy |= poll->key != 0;
    }
    if (is_stopping) {
        timer_stop(b->thread.loop, &b->timer);
        background_loop_finish(&b->thread);
        return;
    }
    start_due_polls(b);
    if (is_busy || b->count)
        timer_wake_by(b->thread.loop, &b->timer, clock_after_ms(clock_now(), TICK_MS));
}

static bool restore(struct background *b, const char *data_dir, struct error *error) {
    struct database db;
    (void)!database_open(&db, &(struct location){.data_dir = data_dir}, &ledger_layout,
                         DATABASE_READ);
    struct statement *rows = database_prepare(&db, "SELECT id, record FROM open_responses");
    while (statement_step(rows))
        if (!hold(b, statement_int(rows, 0), statement_bytes(rows, 1)))
            database_fail(&db, DATABASE_BAD_ROW);
    statement_free(rows);
    database_close(&db);
    return !db.failed || FAIL(error, "%s", db.error.message);
}

bool background_start(struct state *state, struct error *error) {
    struct background *b = state->commons->background = calloc(1, sizeof *b);
    if (!b)
        return FAIL(error, "out of memory");
    b->ledger = state->commons->ledger;
    b->credentials = state->commons->credentials;
    b->config = config_hold(state->config);
    b->doc.max_depth = CONFIG_JSON_DEPTH_MAX;
    b->task.run = run;
    b->timer.wake = &b->task;
    pthread_mutex_init(&b->lock, NULL);
    list_init(&b->held);
    return restore(b, state->config->data_dir, error) &&
           background_loop_start(&b->thread, "pacer-responses", &b->task, error);
}

void background_configure(struct state *state) {
    struct background *b = state->commons->background;
    if (!b)
        return;
    pthread_mutex_lock(&b->lock);
    const struct config *previous = b->config;
    b->config = config_hold(state->config);
    pthread_mutex_unlock(&b->lock);
    config_release(previous);
}

void background_stop(struct state *state) {
    struct background *b = state ? state->commons->background : NULL;
    if (!b)
        return;
    background_loop_free(&b->thread);
    LIST_EACH(link, &b->held)
        free(CONTAINER_OF(link, struct held, link));
    jdoc_free(&b->doc);
    config_release(b->config);
    pthread_mutex_destroy(&b->lock);
    free(b);
    state->commons->background = NULL;
}
