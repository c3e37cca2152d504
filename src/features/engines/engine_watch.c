#include "features/engines/engine_watch.h"

#include <math.h>
#include <stdlib.h>

#include "features/engines/engine_probe.h"
#include "features/engines/engine_text.h"
#include "lib/base/log.h"
#include "lib/net/http/fetch.h"
#include "services/upstream/credentials/signer.h"
#include "services/upstream/provider.h"

enum { INTERVAL_MS = 1000, LONGEST_INTERVAL_MS = 30000, TIMEOUT_MS = 5000 };
/* An idle engine's samples are all alike, so few are stored. */
enum { IDLE_STORED_MS = 30000 };
#define PAGE_MAX (8 * MIB)
/* After this much of a page, the loop's calls get a turn. */
#define TURN_BYTES (32 * KIB)

struct scrape {
    struct fetch fetch;
    struct buf head;
    struct span request;
    size_t bytes;
    bool reaches_engine; /* and not only a proxy for its API */
    struct engine_text text;
};

struct replica {
    struct engine_watch *watch;
    const struct upstream *upstream;
    size_t index;
    struct upstream_load *load;
    struct engine_probe *probe; /* or NULL */
    struct task task;
    struct timer timer;
    struct scrape *scrape; /* NULL between two */
    int64_t due;           /* the next scrape, or the end of this one's time */

    struct history {
        int64_t interval_ms;
        int64_t read_at; /* of `reading`, or 0 */
        struct engine_reading reading;
        struct engine_facts facts;
        int64_t idle_stored_at; /* 0 if the last stored sample was a busy one */
        /* These two are under the lock. */
        struct engine_sample sample;
        struct error problem;
    } known;
};

struct engine_watch {
    struct worker *worker;
    pthread_mutex_t lock; /* over what visitors read */
    struct state *state;
    struct replica *replicas; /* of engines, and of any other upstream that has metrics */
    size_t count;
};

static bool has_metrics(const struct replica *replica) {
    return replica->upstream->metrics.count > 0;
}

static const struct origin *page_of(const struct replica *replica) {
    return replica->upstream->metrics.origins[replica->index];
}

static void end_scrape(struct replica *replica) {
    if (!replica->scrape)
        return;
    fetch_close(&replica->scrape->fetch);
    buf_free(&replica->scrape->head);
    free(replica->scrape);
    replica->scrape = NULL;
}

static struct engine_sample blank_sample(const struct replica *replica, int64_t unix_us) {
    struct engine_sample sample = {span_of(replica->upstream->name), (int)replica->index + 1,
                                   .unix_us = unix_us};
    for (size_t i = 0; i < ENGINE_FIGURE_COUNT; i++)
        sample.figures[i] = NAN;
    return sample;
}

static int64_t count_of(double figure) {
    return isnan(figure) ? NONE : (int64_t)figure;
}

static void tell_scheduler(struct replica *replica, const struct engine_sample *sample) {
    struct engine_facts *facts = &replica->known.facts;
    facts->running = count_of(sample->figures[ENGINE_RUNNING]);
    facts->waiting = count_of(sample->figures[ENGINE_WAITING]);
    facts->kv_use = isnan(sample->figures[ENGINE_KV_USE]) ? NONE : sample->figures[ENGINE_KV_USE];
    admission_note_engine(replica->load->admission, replica->index, facts);
}

/* `problem` is "" for none. */
static void publish(struct replica *replica, const struct engine_sample *sample,
                    const char *problem) {
    if (!*problem != !*replica->known.problem.message)
        log_line(LOG_INFO, "the metrics of upstream %s, replica %d, %s%s", replica->upstream->name,
                 sample->replica, *problem ? "cannot be read: " : "can be read again", problem);
    pthread_mutex_lock(&replica->watch->lock);
    replica->known.sample = *sample;
    error_format(&replica->known.problem, "%s", problem);
    pthread_mutex_unlock(&replica->watch->lock);
    tell_scheduler(replica, sample);
}

static void rest(struct replica *replica, int64_t interval_ms) {
    end_scrape(replica);
    replica->known.interval_ms = interval_ms;
    replica->due = clock_after_ms(clock_now(), interval_ms);
}

static bool is_idle(const struct engine_sample *sample) {
    const double *figures = sample->figures;
    return !(figures[ENGINE_WAITING] > 0 || figures[ENGINE_RUNNING] > 0 ||
             figures[ENGINE_DECODE_LOAD] > 0 || figures[ENGINE_QUEUE_MS] >= 0);
}

static void store(struct replica *replica, const struct engine_sample *sample, int64_t now) {
    struct history *known = &replica->known;
    if (!is_idle(sample) || !known->idle_stored_at ||
        now >= clock_after_ms(known->idle_stored_at, IDLE_STORED_MS)) {
        engine_samples_add(replica->watch->worker->store, replica->watch->worker->shard, sample);
        known->idle_stored_at = is_idle(sample) ? now : 0;
    }
}

static void fail(struct replica *replica, const char *problem) {
    struct engine_sample sample = blank_sample(replica, clock_unix_us());
    publish(replica, &sample, problem);
    if (replica->known.facts.slots != NONE) { /* a replay needs them, with metrics or without */
        sample.figures[ENGINE_SLOTS] = (double)replica->known.facts.slots;
        store(replica, &sample, clock_now());
    }
    replica->known.read_at = 0;
    rest(replica, MIN(MAX(2 * replica->known.interval_ms, INTERVAL_MS), LONGEST_INTERVAL_MS));
}

static void succeed(struct replica *replica, const struct engine_reading *reading) {
    struct history *known = &replica->known;
    struct engine_sample sample = blank_sample(replica, clock_unix_us());
    int64_t now = clock_now();
    engine_reading_compare(known->read_at ? &known->reading : NULL, reading,
                           (double)(now - known->read_at) / NS_PER_S, sample.figures);
    known->reading = *reading;
    known->read_at = now;
    if (reading->values[SERIES_KV_TOKENS] >= 1)
        known->facts.kv_tokens = count_of(reading->values[SERIES_KV_TOKENS]);
    sample.figures[ENGINE_SLOTS] = known->facts.slots == NONE ? NAN : (double)known->facts.slots;
    sample.figures[ENGINE_KV_TOKENS] =
        known->facts.kv_tokens == NONE ? NAN : (double)known->facts.kv_tokens;
    publish(replica, &sample, "");
    store(replica, &sample, now);
    rest(replica, INTERVAL_MS);
}

static bool begin_scrape(struct replica *replica) {
    struct scrape *scrape = replica->scrape = calloc(1, sizeof *scrape);
    const struct origin *page = page_of(replica);
    if (!scrape)
        return false;
    scrape->head = buf_with_limit(64 * KIB);
    provider_write_head(&scrape->head, &(struct upstream_request){
                                           replica->upstream, replica->index, page,
                                           .method = SPAN("GET"), .path = SPAN(""),
                                           .query = SPAN(""), .headers = "accept: text/plain\r\n"});
    scrape->request = buf_span(&scrape->head);
    engine_text_init(&scrape->text);
    struct fetch_request request = {page, &scrape->request, 1, .connect_timeout_ms = TIMEOUT_MS};
    const struct state *state = replica->watch->state;
    if (span_equal(page->pool_key, replica->upstream->replicas[replica->index]->pool_key))
        request.signer = signer_for(state->commons->credentials, state->config, replica->upstream,
                                    replica->index, API_CHAT);
    fetch_init(&scrape->fetch, replica->watch->worker->pool, &request, &replica->task);
    replica->due = clock_after_ms(clock_now(), TIMEOUT_MS);
    return !scrape->head.failed;
}

/* Gives FETCH_WAIT, FETCH_END or FETCH_FAILED. */
static enum fetch_event read_page(struct scrape *scrape, struct error *error) {
    size_t turn_ends = scrape->bytes + TURN_BYTES;
    fetch_pause(&scrape->fetch, false);
    for (;;) {
        enum fetch_event event = fetch_next(&scrape->fetch, error);
        if (event == FETCH_HEAD)
            scrape->reaches_engine = fetch_head(&scrape->fetch)->status != 404 ||
                                     http_header(fetch_head(&scrape->fetch), "server").len;
        if (event == FETCH_HEAD && fetch_head(&scrape->fetch)->status != 200) {
            error_format(error, "it answered %d; turn its metrics on, or set metrics_url",
                         fetch_head(&scrape->fetch)->status);
            return FETCH_FAILED;
        }
        if (event == FETCH_HEAD)
            continue;
        if (event != FETCH_DATA)
            return event;
        if ((scrape->bytes += scrape->fetch.data.len) > PAGE_MAX) {
            error_format(error, "the page is larger than %zu MiB", PAGE_MAX / MIB);
            return FETCH_FAILED;
        }
        engine_text_add(&scrape->text, scrape->fetch.data);
        fetch_pause(&scrape->fetch, scrape->bytes >= turn_ends);
    }
}

static void continue_scrape(struct replica *replica) {
    struct error error;
    struct engine_text *text = &replica->scrape->text;
    enum fetch_event event = read_page(replica->scrape, &error);
    if (replica->scrape->reaches_engine)
        engine_probe_follow_settings(replica->probe);
    if (event == FETCH_FAILED)
        fail(replica, error.message);
    else if (event == FETCH_END && engine_text_finish(text))
        succeed(replica, &text->reading);
    else if (event == FETCH_END)
        fail(replica, "the page has no metric of vLLM, SGLang, TGI or llama.cpp");
    else if (clock_now() >= replica->due)
        fail(replica, "it did not answer in time");
}

static void run(struct task *task) {
    struct replica *replica = CONTAINER_OF(task, struct replica, task);
    if (!replica->scrape && clock_now() >= replica->due && !begin_scrape(replica))
        fail(replica, "out of memory");
    if (replica->scrape)
        continue_scrape(replica);
    bool yields = replica->scrape && replica->scrape->fetch.paused;
    timer_wake_by(replica->watch->worker->loop, &replica->timer,
                  yields ? clock_after_ms(clock_now(), 1) : replica->due);
}

static void inherit(struct replica *replica, const struct engine_watch *watch) {
    for (const struct replica *old = watch->replicas; old && old < watch->replicas + watch->count;
         old++)
        if (old->index == replica->index && has_metrics(old) &&
            !strcmp(old->upstream->name, replica->upstream->name) &&
            span_equal(page_of(old)->pool_key, page_of(replica)->pool_key) &&
            span_equal(page_of(old)->url.path, page_of(replica)->url.path))
            replica->known = old->known;
    replica->known.sample.upstream = span_of(replica->upstream->name);
}

static void replace(struct engine_watch *watch, struct state *state, struct replica *replicas,
                    size_t count) {
    for (size_t i = 0; i < watch->count; i++) {
        end_scrape(&watch->replicas[i]);
        engine_probe_free(watch->replicas[i].probe);
        timer_stop(watch->worker->loop, &watch->replicas[i].timer);
        task_cancel(&watch->replicas[i].task);
    }
    pthread_mutex_lock(&watch->lock);
    struct state *old_state = watch->state;
    free(watch->replicas);
    watch->state = state;
    watch->replicas = replicas;
    watch->count = count;
    pthread_mutex_unlock(&watch->lock);
    state_release(old_state);
}

static size_t watched_replicas(const struct upstream *upstream) {
    return upstream->metrics.count || kind_traits[upstream->kind].is_engine
               ? upstream->replica_count
               : 0;
}

static void start(struct replica *replica, int64_t due) {
    struct worker *worker = replica->watch->worker;
    replica->task.run = run;
    replica->timer.wake = &replica->task;
    replica->due = due;
    replica->known.sample = blank_sample(replica, 0);
    replica->known.facts = (struct engine_facts){NONE, NONE, NONE, NONE, NONE};
    replica->probe = engine_probe_new(worker, replica->upstream, replica->index, replica->load,
                                      &replica->known.facts);
    if (!has_metrics(replica))
        return;
    inherit(replica, replica->watch);
    timer_wake_by(worker->loop, &replica->timer, due);
}

void engine_watch_configure(struct engine_watch *watch, const struct config *config) {
    struct state *state = watch->worker->state;
    size_t count = 0, made = 0;
    for (size_t i = 0; i < config->upstream_count; i++)
        count += watched_replicas(&config->upstreams[i]);
    struct replica *replicas = count ? calloc(count, sizeof *replicas) : NULL;
    if (count && !replicas)
        log_line(LOG_WARNING, "engine metrics are off until the next reload: out of memory");
    for (size_t i = 0; replicas && i < config->upstream_count; i++) {
        for (size_t index = 0; index < watched_replicas(&config->upstreams[i]); index++, made++) {
            replicas[made] =
                (struct replica){watch, &config->upstreams[i], index, .load = state->upstreams[i]};
            /* They take turns over the interval. */
            start(&replicas[made],
                  clock_after_ms(clock_now(), (int64_t)(INTERVAL_MS * made / count)));
        }
    }
    replace(watch, state_hold(state), replicas, made);
}

struct engine_watch *engine_watch_new(struct worker *worker) {
    struct engine_watch *watch = calloc(1, sizeof *watch);
    if (!watch)
        return NULL;
    watch->worker = worker;
    pthread_mutex_init(&watch->lock, NULL);
    engine_watch_configure(watch, worker->state->config);
    return watch;
}

void engine_watch_free(struct engine_watch *watch) {
    if (!watch)
        return;
    replace(watch, NULL, NULL, 0);
    pthread_mutex_destroy(&watch->lock);
    free(watch);
}

void engine_watch_visit(struct engine_watch *watch, engine_status_visitor *visit, void *context) {
    pthread_mutex_lock(&watch->lock);
    for (size_t i = 0; i < watch->count; i++) {
        if (!has_metrics(&watch->replicas[i]))
            continue;
        const struct history *known = &watch->replicas[i].known;
        const char *problem = *known->problem.message ? known->problem.message : NULL;
        visit(context,
              &(struct engine_status){known->sample.unix_us && !problem, problem, known->sample});
    }
    pthread_mutex_unlock(&watch->lock);
}
