#include "app/server/server.h"

#include <inttypes.h>
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

#include "app/server/routes.h"
#include "app/server/watchers.h"
#include "call/auth.h"
#include "call/background.h"
#include "call/gateway.h"
#include "features/engines/engine_watch.h"
#include "features/jobs/jobs.h"
#include "lib/base/log.h"
#include "lib/net/io/listener.h"
#include "services/cluster/cluster.h"
#include "services/quota/ledger_sync.h"
#include "services/quota/spend_flusher.h"
#include "services/runs/runs.h"
#include "services/store/secret.h"

enum order { ORDER_RELOAD, ORDER_GIVE_NOTICE, ORDER_DRAIN, ORDER_CUT_OFF, ORDER_STOP };

/* One event loop and its thread. */
struct station {
    struct server *server;
    struct loop *loop;
    struct worker worker;
    struct http_server *http;
    pthread_t thread;
    bool running;
    struct task order_task, calls_ended_task, drained_task;
};

struct server {
    struct state *state;
    const struct config *first_config;
    struct store *store;
    struct spend_flusher *flusher;
    struct ledger_sync *ledger_sync;
    struct engine_watch *engines; /* on the first station */
    struct jobs *jobs;
    struct cluster *cluster;
    struct cache *cache, *idempotent_answers;
    struct registry *registry;
    struct watchers watchers;
    int port;
    bool is_exposed; /* it listens beyond loopback */
    struct readiness readiness;
    bool draining;
    enum order order;
    sem_t obeyed, drained; /* each station posts once for each order, and once when drained */
    size_t undrained;
    size_t station_count;
    struct station stations[];
};

static void handle(void *context, struct http_exchange *exchange) {
    struct station *station = context;
    routes_dispatch(&station->worker, exchange, &station->server->readiness);
}

static bool wants_body(void *context, const struct http_head *head) {
    const struct config *config = ((struct station *)context)->worker.state->config;
    return config->open_access || auth_find_key(config, head);
}

static struct http_server_options options_for(struct station *station) {
    const struct config *config = station->worker.state->config;
    return (struct http_server_options){.handle = handle,
                                        .wants_body = wants_body,
                                        .context = station,
                                        .tls = config->tls,
                                        .head_limit = (size_t)config->limits.headers,
                                        .body_limit = (size_t)config->limits.body,
                                        .backlog_limit = 2 * station->worker.output.limit,
                                        .held_bodies = config->limits.held_bodies,
                                        .head_timeout_ms = config->limits.head_timeout_ms};
}

static void obey(struct task *task) {
    struct station *station = CONTAINER_OF(task, struct station, order_task);
    struct http_server_options options;
    switch (station->server->order) {
    case ORDER_RELOAD:
        worker_set_state(&station->worker, station->server->state);
        if (station->worker.shard == 0)
            engine_watch_configure(station->server->engines, station->worker.state->config);
        options = options_for(station);
        http_server_configure(station->http, &options);
        break;
    case ORDER_GIVE_NOTICE:
        http_server_end_keep_alive(station->http);
        break;
    case ORDER_DRAIN:
        http_server_drain(station->http, &station->calls_ended_task);
        break;
    case ORDER_CUT_OFF:
        http_server_cut_off(station->http);
        break;
    case ORDER_STOP:
        loop_stop(station->loop);
        break;
    }
    sem_post(&station->server->obeyed);
}

static void finish_draining(struct task *task) {
    struct station *station = CONTAINER_OF(task, struct station, calls_ended_task);
    gateway_abandon_probes(&station->worker);
    notifier_drain(station->worker.notifier, &station->drained_task);
}

static void report_drained(struct task *task) {
    sem_post(&CONTAINER_OF(task, struct station, drained_task)->server->drained);
}

static void await(sem_t *semaphore) {
    while (sem_wait(semaphore) != 0)
        continue;
}

/* Returns how many stations obeyed, which is all that run. */
static size_t give_order(struct server *server, enum order order) {
    size_t given = 0;
    server->order = order;
    for (; given < server->station_count && server->stations[given].running; given++)
        loop_send(server->stations[given].loop, &server->stations[given].order_task);
    for (size_t i = 0; i < given; i++)
        await(&server->obeyed);
    return given;
}

static void *run_station(void *context) {
    struct station *station = context;
    pthread_setname_np(pthread_self(), "pacer-loop");
    loop_run(station->loop);
    return NULL;
}

/* Takes the descriptor. */
static bool start_station(struct server *server, size_t shard, int fd, struct error *error) {
    struct station *station = &server->stations[shard];
    station->server = server;
    station->order_task.run = obey;
    station->calls_ended_task.run = finish_draining;
    station->drained_task.run = report_drained;
    if (!(station->loop = loop_new(error)) ||
        !(worker_init(&station->worker, station->loop, server->state, server->store, shard) ||
          FAIL(error, "out of memory"))) {
        close(fd);
        return false;
    }
    station->worker.first_config = server->first_config;
    station->worker.monitor = server->watchers.monitor;
    station->worker.jobs = server->jobs;
    station->worker.cache = server->cache;
    station->worker.idempotent_answers = server->idempotent_answers;
    station->worker.registry = server->registry;
    struct http_server_options options = options_for(station);
    if (!(station->http = http_server_new(station->loop, fd, &options, error)))
        return false;
    if (shard == 0 && !(server->engines = engine_watch_new(&station->worker)))
        return FAIL(error, "out of memory");
    station->worker.engines = server->engines;
    jobs_add_loop(server->jobs, &station->worker, station->http);
    int problem = pthread_create(&station->thread, NULL, run_station, station);
    station->running = problem == 0;
    return station->running || FAIL(error, "cannot start a thread: %s", strerror(problem));
}

static void invalidate(void *cache, struct span tenant, struct span workflow) {
    cache_invalidate(cache, tenant, workflow);
}

static bool start(struct server *server, const struct config *config, int *fds,
                  struct error *error) {
    size_t count = server->station_count;
    server->port = config->listen_port;
    server->is_exposed = !url_host_is_loopback(span_of(config->listen_host));
    const struct cluster_settings *shared = &config->cluster;
    if (shared->redis && !(server->state->commons->valkey = valkey_server_new(
                               shared->redis, shared->ca_file, shared->timeout_ms, error)))
        return FAIL(error, "cluster.redis: %s", error->message);
    if (!(server->cache = cache_new((size_t)config->limits.cache)) ||
        !(server->idempotent_answers = cache_new((size_t)config->limits.idempotency)))
        return FAIL(error, "out of memory");
    struct location location = location_of(config);
    if (!(server->store = store_open(&location, &config->retention, count, error)) ||
        !(server->registry = registry_start(&location, error)) ||
        !secret_load(config->data_dir, &server->state->commons->secret, error) ||
        (shared->redis &&
         !(server->cluster = cluster_new(
               server->state, (struct invalidator){invalidate, server->cache}, error))) ||
        !(server->flusher = spend_flusher_start(server->state->commons->ledger, config->data_dir,
                                                config->limits.accounts, error)) ||
        !ledger_sync_start(&server->ledger_sync, server->state->commons->ledger, config, error) ||
        !background_start(server->state, error) ||
        !watchers_start(&server->watchers, config, count, error) ||
        !(server->jobs = jobs_new(config, count, error)) ||
        (server->cluster && !cluster_start(server->cluster, error)) ||
        !listener_open(config->listen_host, &server->port, fds, count, error))
        return false;
    if (!server->cluster) /* else the nodes agree on it through Valkey */
        store_share_secret(server->store, &server->state->commons->stored_secret);
    if (!shared->redis && !store_counts(server->store).is_cut_off) /* or it would wait again */
        runs_restore(server->state->commons->runs, &location, config->limits.runs);
    bool started = true;
    for (size_t i = 0; i < count; i++) {
        if (started)
            started = start_station(server, i, fds[i], error);
        else
            close(fds[i]);
    }
    return started && jobs_start(server->jobs, error);
}

struct server *server_start(const struct config *config, struct error *error) {
    size_t count = config->workers == NONE ? uv_available_parallelism() : (size_t)config->workers;
    struct server *server = calloc(1, sizeof *server + count * sizeof server->stations[0]);
    int *fds = calloc(count, sizeof *fds);
    error_format(error, "out of memory");
    listener_prepare_process();
    if (server) {
        server->station_count = count;
        server->first_config = config_hold(config);
        server->state = state_new(config, NULL);
        sem_init(&server->obeyed, 0, 0);
        sem_init(&server->drained, 0, 0);
    }
    if (!server || !fds || !server->state || !start(server, config, fds, error)) {
        server_free(server);
        server = NULL;
    }
    free(fds);
    return server;
}

int server_port(const struct server *server) {
    return server->port;
}

size_t server_worker_count(const struct server *server) {
    return server->station_count;
}

bool server_reload(struct server *server, const struct config *config, struct error *error) {
    if (config->open_access && !server->state->config->open_access)
        return FAIL(error, "the file has no keys, which would make every caller an admin; keep at "
                           "least one key, or restart pacer to run without any");
    if (!watchers_prepare(&server->watchers, config, error))
        return false;
    struct state *previous = server->state, *state = state_new(config, previous);
    if (!state)
        return FAIL(error, "out of memory");
    watchers_configure(&server->watchers, config);
    server->state = state;
    cluster_set_state(server->cluster, state);
    background_configure(state);
    give_order(server, ORDER_RELOAD);
    state_release(previous);
    jobs_configure(server->jobs, config);
    store_set_retention(server->store, &config->retention);
    return true;
}

void server_reopen_files(struct server *server) {
    exports_configure(&server->watchers.exports, server->state->config);
}

bool server_give_notice(struct server *server) {
    enum { POLL_INTERVAL_MAX_S = 300 };
    int64_t asked_at = server->readiness.asked_at;
    if (!server->is_exposed &&
        (!asked_at || clock_now() - asked_at > POLL_INTERVAL_MAX_S * NS_PER_S))
        return false;
    server->readiness.is_withdrawn = true;
    give_order(server, ORDER_GIVE_NOTICE);
    return true;
}

void server_drain(struct server *server) {
    server->readiness.is_withdrawn = true;
    jobs_drain(server->jobs);
    if (!server->draining)
        server->undrained = give_order(server, ORDER_DRAIN);
    server->draining = true;
}

bool server_has_drained(struct server *server) {
    while (server->undrained && sem_trywait(&server->drained) == 0)
        server->undrained--;
    return server->draining && server->undrained == 0;
}

void server_cut_off(struct server *server) {
    give_order(server, ORDER_CUT_OFF);
}

static void free_station(struct station *station) {
    if (station->running)
        pthread_join(station->thread, NULL);
    if (station->loop && station == station->server->stations)
        engine_watch_free(station->server->engines);
    http_server_free(station->http);
    worker_free(&station->worker);
    loop_free(station->loop);
}

void server_free(struct server *server) {
    if (!server)
        return;
    server_drain(server);
    for (; server->undrained; server->undrained--)
        await(&server->drained);
    jobs_free(server->jobs);
    give_order(server, ORDER_STOP);
    for (size_t i = 0; i < server->station_count; i++)
        free_station(&server->stations[i]);
    registry_stop(server->registry);
    watchers_stop(&server->watchers);
    background_stop(server->state);
    cluster_free(server->cluster);
    spend_flusher_stop(server->flusher);
    ledger_sync_stop(server->ledger_sync);
    int64_t dropped = server->store ? store_close(server->store).dropped : 0;
    if (dropped)
        log_line(LOG_WARNING, "%" PRId64 " traces were dropped since the start", dropped);
    cache_free(server->cache);
    cache_free(server->idempotent_answers);
    state_release(server->state);
    config_release(server->first_config);
    sem_destroy(&server->obeyed);
    sem_destroy(&server->drained);
    free(server);
}
