#include "app/server/server.h"

#include <inttypes.h>
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

#include "app/server/router.h"
#include "call/background.h"
#include "call/gateway.h"
#include "call/respond.h"
#include "features/alerts/alert_evaluator.h"
#include "features/alerts/alert_metric.h"
#include "features/engines/engine_watch.h"
#include "features/experiments/evaluator.h"
#include "features/jobs/jobs.h"
#include "features/telemetry/export.h"
#include "lib/base/log.h"
#include "lib/base/thread.h"
#include "lib/net/io/listener.h"
#include "services/cluster/cluster.h"
#include "services/quota/ledger_sync.h"
#include "services/quota/spend_alerts.h"
#include "services/quota/spend_flusher.h"
#include "services/runs/run_context.h"
#include "services/runs/run_relay.h"
#include "services/runs/runs.h"
#include "services/store/configurations.h"
#include "services/store/secret.h"

enum command { COMMAND_RELOAD, COMMAND_GIVE_NOTICE, COMMAND_DRAIN, COMMAND_CUT_OFF, COMMAND_STOP };

/* One event loop and its thread. */
struct server_loop {
    struct server *server;
    struct loop *loop;
    struct worker worker;
    struct http_server *http;
    struct run_relay *relay; /* the first loop's, where the nodes share Valkey alone */
    struct thread thread;
    struct task command_task, calls_ended_task, drained_task;
};

struct server {
    struct state *state;
    const struct config *first_config;
    struct store *store;
    struct spend_flusher *flusher;
    struct ledger_sync *ledger_sync;
    struct spend_alerts *spend_alerts; /* NULL until a configuration has some */
    struct engine_watch *engines;      /* on the first loop */
    struct jobs *jobs;
    struct experiment_evaluator *experiments;
    struct cluster *cluster;
    struct cache *cache, *idempotent_answers;
    struct registry *registry;
    struct monitor *monitor;
    struct exports exports;
    struct alert_evaluator *evaluator; /* NULL until a configuration has alerts */
    int port;
    bool is_exposed; /* it listens beyond loopback */
    struct admin admin;
    bool draining;
    enum command command;
    sem_t command_done, drained; /* each loop posts once for each command, and once when drained */
    size_t undrained;
    size_t loop_count;
    struct server_loop loops[];
};

static void handle(void *context, struct http_exchange *exchange) {
    struct server_loop *sl = context;
    router_dispatch(&sl->server->admin, &sl->worker, exchange);
}

static enum http_wanted wants_body(void *context, const struct http_head *head) {
    return router_wants_body(&((struct server_loop *)context)->worker, head);
}

static struct http_server_options options_for(struct server_loop *sl) {
    const struct config *config = sl->worker.state->config;
    return (struct http_server_options){.handle = handle,
                                        .wants_body = wants_body,
                                        .context = sl,
                                        .tls = config->tls,
                                        .head_limit = (size_t)config->limits.headers,
                                        .body_limit = (size_t)config->limits.body,
                                        .backlog_limit = 2 * sl->worker.output.limit,
                                        .held_bodies = config->limits.held_bodies,
                                        .head_timeout_ms = config->limits.head_timeout_ms};
}

static void run_command(struct task *task) {
    struct server_loop *sl = CONTAINER_OF(task, struct server_loop, command_task);
    struct http_server_options options;
    switch (sl->server->command) {
    case COMMAND_RELOAD:
        worker_set_state(&sl->worker, sl->server->state);
        if (sl->worker.shard == 0)
            engine_watch_configure(sl->server->engines, sl->worker.state->config);
        options = options_for(sl);
        http_server_configure(sl->http, &options);
        break;
    case COMMAND_GIVE_NOTICE:
        http_server_end_keep_alive(sl->http);
        break;
    case COMMAND_DRAIN:
        http_server_drain(sl->http, &sl->calls_ended_task);
        break;
    case COMMAND_CUT_OFF:
        http_server_cut_off(sl->http);
        break;
    case COMMAND_STOP:
        loop_stop(sl->loop);
        break;
    }
    sem_post(&sl->server->command_done);
}

static void finish_draining(struct task *task) {
    struct server_loop *sl = CONTAINER_OF(task, struct server_loop, calls_ended_task);
    gateway_abandon_probes(&sl->worker);
    notifier_drain(sl->worker.notifier, &sl->drained_task);
}

static void report_drained(struct task *task) {
    sem_post(&CONTAINER_OF(task, struct server_loop, drained_task)->server->drained);
}

static void await(sem_t *semaphore) {
    while (sem_wait(semaphore) != 0)
        continue;
}

/* Returns how many loops took it, which is all that run. */
static size_t broadcast(struct server *server, enum command command) {
    size_t given = 0;
    server->command = command;
    for (; given < server->loop_count && server->loops[given].thread.is_running; given++)
        loop_send(server->loops[given].loop, &server->loops[given].command_task);
    for (size_t i = 0; i < given; i++)
        await(&server->command_done);
    return given;
}

static void *run_loop(void *loop) {
    loop_run(loop);
    return NULL;
}

/* Takes the descriptor. */
static bool start_loop(struct server *server, size_t shard, int fd, struct error *error) {
    struct server_loop *sl = &server->loops[shard];
    sl->server = server;
    sl->command_task.run = run_command;
    sl->calls_ended_task.run = finish_draining;
    sl->drained_task.run = report_drained;
    if (!(sl->loop = loop_new(error)) ||
        !(worker_init(&sl->worker, sl->loop, server->state, server->store, shard) ||
          FAIL(error, "out of memory"))) {
        close(fd);
        return false;
    }
    sl->worker.first_config = server->first_config;
    sl->worker.monitor = server->monitor;
    sl->worker.jobs = server->jobs;
    sl->worker.cache = server->cache;
    sl->worker.idempotent_answers = server->idempotent_answers;
    sl->worker.registry = server->registry;
    struct http_server_options options = options_for(sl);
    if (!(sl->http = http_server_new(sl->loop, fd, &options, error)))
        return false;
    if (shard == 0 && !(server->engines = engine_watch_new(&sl->worker)))
        return FAIL(error, "out of memory");
    if (shard == 0 && sl->worker.valkey && !server->first_config->cluster.postgres &&
        !(sl->relay = run_relay_new(&sl->worker.runs)))
        return FAIL(error, "out of memory");
    sl->worker.engines = server->engines;
    jobs_add_loop(server->jobs, &sl->worker, sl->http);
    experiment_evaluator_add_loop(server->experiments, shard, sl->http);
    return thread_start(&sl->thread, "pacer-loop", run_loop, sl->loop, error);
}

static void invalidate(void *cache, struct span tenant, struct span workflow) {
    cache_invalidate(cache, tenant, workflow);
}

/* Starts the exporters, the alert evaluator and the renewal of tokens that `config` needs. They do
 * nothing until they are configured, so a reload may still be refused. */
static bool prepare_helpers(struct server *server, const struct config *config,
                            struct error *error) {
    if (!alerts_check(config, error) ||
        !experiment_evaluator_prepare(server->experiments, config, error) ||
        !credentials_prepare(server->state->commons->credentials, config, error) ||
        !exports_prepare(&server->exports, server->monitor, config, error) ||
        !spend_alerts_prepare(&server->spend_alerts, server->state->commons->ledger,
                              server->state->commons->valkey, server->first_config, config, error))
        return false;
    if (config->alert_count && !server->evaluator)
        server->evaluator =
            alert_evaluator_start(server->first_config, &server->admin.alerts, error);
    return server->evaluator || !config->alert_count;
}

static void configure_helpers(struct server *server, const struct config *config) {
    credentials_configure(server->state->commons->credentials, config);
    exports_configure(&server->exports, config);
    experiment_evaluator_configure(server->experiments, config);
    run_context_configure(config);
    spend_alerts_configure(server->spend_alerts, config);
    if (server->evaluator)
        alert_evaluator_configure(server->evaluator, config);
}

static bool start(struct server *server, const struct config *config, int *fds,
                  struct error *error) {
    size_t count = server->loop_count;
    server->port = config->listen_port;
    server->is_exposed = !url_host_is_loopback(span_of(config->listen_host));
    const struct cluster_settings *shared = &config->cluster;
    if (shared->redis && !(server->state->commons->valkey = valkey_server_new(
                               shared->redis, shared->ca_file, shared->timeout_ms, error)))
        return FAIL(error, "cluster.redis: %s", error->message);
    if (!(server->monitor = monitor_new(count)) ||
        !(server->experiments = experiment_evaluator_new(server->state, count)) ||
        !(server->cache = cache_new((size_t)config->limits.cache)) ||
        !(server->idempotent_answers = cache_new((size_t)config->limits.idempotency)))
        return FAIL(error, "out of memory");
    struct location location = location_of(config);
    run_context_configure(config);
    if (!(server->store = state_open_store(&location, &config->retention, count, error)) ||
        !(server->registry = registry_start(&location, error)) ||
        !secret_load(config->data_dir, &server->state->commons->secret, error) ||
        (shared->redis &&
         !(server->cluster = cluster_new(
               server->state, (struct invalidator){invalidate, server->cache}, error))) ||
        !(server->flusher =
              spend_flusher_start(server->state->commons->ledger, config->data_dir, error)) ||
        !ledger_sync_start(&server->ledger_sync, server->state->commons->ledger, config, error) ||
        !background_start(server->state, error) || !prepare_helpers(server, config, error) ||
        !(server->jobs = jobs_new(config, count, error)) ||
        (server->cluster && !cluster_start(server->cluster, error)) ||
        !listener_open(config->listen_host, &server->port, fds, count, error))
        return false;
    configurations_add(server->store, config->outline);
    configure_helpers(server, config);
    if (!server->cluster) /* else the nodes agree on it through Valkey */
        store_share_secret(server->store, &server->state->commons->stored_secret);
    if (!shared->redis && !store_counts(server->store).is_cut_off) /* or it would wait again */
        runs_restore(server->state->commons->runs, &location, config->limits.runs);
    bool started = admin_start(&server->admin, server->state, server->store, server->cache,
                               server->idempotent_answers, error);
    for (size_t i = 0; i < count; i++) {
        if (started)
            started = start_loop(server, i, fds[i], error);
        else
            close(fds[i]);
    }
    return started && jobs_start(server->jobs, error);
}

struct server *server_start(const struct config *config, struct error *error) {
    size_t count = config->workers == NONE ? uv_available_parallelism() : (size_t)config->workers;
    struct server *server = calloc(1, sizeof *server + count * sizeof server->loops[0]);
    int *fds = calloc(count, sizeof *fds);
    error_format(error, "out of memory");
    listener_prepare_process();
    if (server) {
        server->loop_count = count;
        server->first_config = config_hold(config);
        server->state = state_new(config, NULL);
        alert_board_init(&server->admin.alerts);
        sem_init(&server->command_done, 0, 0);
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
    return server->loop_count;
}

bool server_reload(struct server *server, const struct config *config, struct error *error) {
    if (!admin_allows_reload(server->state, config, error) ||
        !prepare_helpers(server, config, error))
        return false;
    struct state *previous = server->state, *state = state_new(config, previous);
    if (!state)
        return FAIL(error, "out of memory");
    configure_helpers(server, config);
    admin_configure(&server->admin, config);
    server->state = state;
    cluster_set_state(server->cluster, state);
    background_configure(state);
    jobs_configure(server->jobs, config);
    configurations_add(server->store, config->outline);
    broadcast(server, COMMAND_RELOAD);
    state_release(previous);
    store_set_retention(server->store, &config->retention);
    return true;
}

void server_reopen_files(struct server *server) {
    exports_configure(&server->exports, server->state->config);
}

bool server_give_notice(struct server *server) {
    enum { POLL_INTERVAL_MAX_S = 300 };
    int64_t asked_at = server->admin.ready_asked_at;
    if (!server->is_exposed &&
        (!asked_at || clock_now() - asked_at > POLL_INTERVAL_MAX_S * NS_PER_S))
        return false;
    server->admin.is_unready = true;
    broadcast(server, COMMAND_GIVE_NOTICE);
    return true;
}

void server_drain(struct server *server) {
    server->admin.is_unready = true;
    jobs_drain(server->jobs);
    if (!server->draining)
        server->undrained = broadcast(server, COMMAND_DRAIN);
    server->draining = true;
}

bool server_has_drained(struct server *server) {
    while (server->undrained && sem_trywait(&server->drained) == 0)
        server->undrained--;
    return server->draining && server->undrained == 0;
}

void server_cut_off(struct server *server) {
    broadcast(server, COMMAND_CUT_OFF);
}

static void free_loop(struct server_loop *sl) {
    thread_stop(&sl->thread);
    if (sl->loop && sl == sl->server->loops)
        engine_watch_free(sl->server->engines);
    http_server_free(sl->http);
    run_relay_free(sl->relay);
    worker_free(&sl->worker);
    loop_free(sl->loop);
}

void server_free(struct server *server) {
    if (!server)
        return;
    server_drain(server);
    for (; server->undrained; server->undrained--)
        await(&server->drained);
    jobs_free(server->jobs);
    broadcast(server, COMMAND_STOP);
    for (size_t i = 0; i < server->loop_count; i++)
        free_loop(&server->loops[i]);
    admin_stop(&server->admin);
    experiment_evaluator_free(server->experiments);
    registry_stop(server->registry);
    alert_evaluator_ask_to_stop(server->evaluator); /* it winds up while the exporters do */
    exports_stop(&server->exports);
    alert_evaluator_free(server->evaluator);
    alert_board_free(&server->admin.alerts);
    monitor_free(server->monitor);
    background_stop(server->state);
    cluster_free(server->cluster);
    spend_flusher_stop(server->flusher);
    spend_alerts_stop(server->spend_alerts);
    ledger_sync_stop(server->ledger_sync);
    int64_t dropped = server->store ? store_close(server->store).dropped : 0;
    if (dropped)
        log_line(LOG_WARNING, "%" PRId64 " traces were dropped since the start", dropped);
    run_context_configure(NULL);
    cache_free(server->cache);
    cache_free(server->idempotent_answers);
    state_release(server->state);
    config_release(server->first_config);
    sem_destroy(&server->command_done);
    sem_destroy(&server->drained);
    free(server);
}
