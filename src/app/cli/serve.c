#include <malloc.h>

#include "app/cli/command.h"
#include "app/cli/migrate.h"
#include "app/server/own_address.h"
#include "app/server/server.h"
#include "core/config/environment.h"
#include "core/config/warnings.h"
#include "lib/base/clock.h"
#include "lib/base/log.h"
#include "lib/base/memory.h"
#include "lib/db/database.h"

enum { DRAIN_POLL_MS = 20, NOTICE_S = 5, HAND_OVER_RETRY_MS = 1000 };

static void log_warning(void *unused, const char *message) {
    (void)unused;
    log_line(LOG_WARNING, "%s", message);
}

static void warn_of_fixed(const char *key, bool changed) {
    if (changed)
        log_line(LOG_WARNING, "the change to %s takes effect after a restart", key);
}

static void reload(struct server *server, const struct config *first,
                   const struct config_flags *flags) {
    struct error error;
    struct config *config = config_load(flags, &error);
    if (config && server_reload(server, config, &error)) {
        config_warnings(config, log_warning, NULL);
        warn_of_fixed("listen", strcmp(config->listen, first->listen) != 0);
        warn_of_fixed("data_dir", strcmp(config->data_dir, first->data_dir) != 0);
        warn_of_fixed("cluster", !cluster_settings_equal(&config->cluster, &first->cluster));
        warn_of_fixed("workers", config->workers != first->workers);
        log_line(LOG_INFO, "reloaded the configuration");
    } else {
        server_reopen_files(server);
        log_line(LOG_ERROR, "reload refused, the old configuration stays: %s", error.message);
    }
    config_release(config);
}

/* A balancer goes on sending calls until it has seen that this node is leaving. */
static void give_notice(struct server *server, const sigset_t *signals) {
    if (!server_give_notice(server))
        return;
    log_line(LOG_INFO, "no longer ready, and serving for %d s more; signal again to drain now",
             NOTICE_S);
    int64_t end = clock_now() + NOTICE_S * NS_PER_S;
    while (command_await_signal(signals, end) == SIGHUP)
        continue;
}

static void drain(struct server *server, const sigset_t *signals) {
    server_drain(server);
    log_line(LOG_INFO, "draining open calls; signal again to cancel them");

    while (!server_has_drained(server)) {
        int signal = command_await_signal(signals, clock_after_ms(clock_now(), DRAIN_POLL_MS));
        if (signal == SIGTERM || signal == SIGINT)
            server_cut_off(server);
    }
}

/* A stopping node gives a silent PostgreSQL only seconds, as its disk keeps the rest. */
static bool hand_over(const struct config *config, const sigset_t *signals) {
    struct location location = {config->data_dir, config->cluster.postgres};
    _Atomic int64_t logged_at = 0;
    struct error error;
    while (!migrate_directory(&location, NULL, &error)) {
        if (log_is_due(&logged_at))
            log_line(LOG_ERROR,
                     "waiting to hand over spend and traces; signal again to give up: %s",
                     error.message);
        int signal = command_await_signal(signals, clock_after_ms(clock_now(), HAND_OVER_RETRY_MS));
        if (signal == SIGTERM || signal == SIGINT)
            return false;
    }
    return true;
}

/* Hosts are shown, as the rest of a URL may be a secret. */
static void announce_providers(const struct config *config) {
    for (const struct endpoint *one = endpoints; one < endpoints + endpoint_count; one++) {
        struct variable key = environment_key(one), url = environment_url(one);
        if (!environment_has(one) && (key.value || url.value))
            log_line(LOG_WARNING, "%s is set, but %s is not served without its %s",
                     key.value ? key.name : url.name, one->prefix,
                     !key.value                  ? "key"
                     : one->kind == KIND_BEDROCK ? "region"
                                                 : "base URL");
    }
    for (size_t i = 0; i < config->upstream_count; i++) {
        const struct upstream *upstream = &config->upstreams[i];
        const struct endpoint *endpoint = endpoint_named(span_of(upstream->name));
        struct variable key = environment_key(endpoint), url = environment_url(endpoint);
        log_line(LOG_INFO, "no " CONFIG_DEFAULT_FILE "; found %s%s%s, so serving %s at %.*s",
                 key.name, key.value && url.value ? " and " : "", url.name, upstream->name,
                 SPAN_ARG(upstream->replicas[0]->url.authority));
    }
}

static void announce(const struct server *server, const struct config *config) {
    if (!config->path && config->model_count)
        announce_providers(config);

    log_line(LOG_INFO, "pacer %s keeps traces in %s; workers: %zu", PACER_VERSION,
             config->cluster.postgres ? "PostgreSQL" : config->data_dir,
             server_worker_count(server));
    log_line(LOG_INFO, "listening on %s://%s", config->tls ? "https" : "http",
             url_join_host(config->listen_host, server_port(server)).text);
}

static int serve(const struct config *config, const struct config_flags *flags, bool hands_over) {
    sigset_t signals = command_block_signals(true);
    /* By default glibc hands a freed prompt's pages back, and faults them in for the next. */
    mallopt(M_MMAP_THRESHOLD, (int)MIB);
    mallopt(M_TRIM_THRESHOLD, (int)(8 * MIB));

    struct error error;
    if (!own_address_check(config, &error))
        return command_fail(EXIT_USAGE, "%s", error.message);
    struct server *server = server_start(config, &error);
    if (!server)
        return command_fail(EXIT_FAILED, "%s", error.message);
    log_start_writer();
    config_warnings(config, log_warning, NULL);
    announce(server, config);
    int signal = 0;
    while (sigwait(&signals, &signal) == 0 && signal == SIGHUP)
        reload(server, config, flags);
    if (signal == SIGTERM)
        give_notice(server, &signals);
    drain(server, &signals);
    server_free(server);
    bool is_done = !hands_over || !config->cluster.postgres || hand_over(config, &signals);
    log_line(LOG_INFO, "stopped");
    log_stop_writer();
    memory_forget(); /* a reload that failed for it has been refused */
    return is_done ? EXIT_OK : EXIT_FAILED;
}

int command_serve(int argc, char **argv) {
    struct config_flags given = {.workers = NONE, .may_use_environment = true};
    bool hands_over = false;
    const struct flag flags[] = {
        {"config", FLAG_TEXT, &given.file, "FILE", "The configuration (default: ./pacer.yaml)",
         .letter = 'c'},
        {"upstream", FLAG_TEXT, &given.upstream, "URL",
         .help = "Needs no file: forwards each call, with its own key and model"},
        {"listen", FLAG_TEXT, &given.listen, "HOST:PORT",
         .help = "Where to listen (default: 127.0.0.1:4100)"},
        {"data-dir", FLAG_TEXT, &given.data_dir, "DIR",
         .help = "Where traces go (default: pacer-data)"},
        {"workers", FLAG_COUNT, &given.workers, "N", "Event loops (default: one for each core)",
         .min = 1, .max = CONFIG_WORKERS_MAX},
        {"ephemeral-disk", FLAG_SWITCH, &hands_over,
         .help = "Exit only once PostgreSQL has all spend and traces"},
    };
    flags_read(argc, argv,
               (struct usage_page){
                   "serve", "[flags]",
                   "Runs the gateway. SIGHUP reloads the file; SIGTERM drains and exits.\n"
                   "With no file, it serves the providers whose usual variables are set, such as\n"
                   "OPENAI_API_KEY and ANTHROPIC_API_KEY.",
                   FLAGS(flags)});
    struct config *config = command_configure(&given);
    int status = serve(config, &given, hands_over);
    config_release(config);
    return status;
}
