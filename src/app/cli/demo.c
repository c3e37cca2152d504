#include <errno.h>
#include <ftw.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

#include "app/cli/command.h"
#include "app/cli/report.h"
#include "app/demo/scenario.h"
#include "app/demo/script.h"
#include "app/demo/traffic.h"
#include "app/server/server.h"
#include "core/config/config.h"
#include "lib/net/io/listener.h"

/* By then the incident has lasted long enough to be explained. */
enum { STORY_AT_MS = 30000 };
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

struct demo {
    const char *listen, *data_dir;
    int64_t duration_ms, started_unix_us;
    sigset_t stops;
    struct sim *engines[DEMO_ENGINE_COUNT];
    struct config *config;
    struct server *gateway;
    struct demo_outcome outcome;
    bool has_shown_fixes;
};

static int start_gateway(struct demo *demo, const char *listen, struct error *error) {
    int ports[DEMO_ENGINE_COUNT];
    for (size_t i = 0; i < DEMO_ENGINE_COUNT; i++)
        ports[i] = sim_port(demo->engines[i]);
    struct buf text = buf_with_limit(16 * KIB);
    struct config_flags flags = {
        .file = "demo.yaml", .listen = listen, .data_dir = demo->data_dir, .workers = 1};
    demo_write_config(ports, &text);
    config_release(demo->config);
    demo->config = config_parse(buf_span(&text), &flags, error);
    buf_free(&text);
    if (!demo->config)
        return EXIT_USAGE;
    demo->gateway = server_start(demo->config, error);
    return demo->gateway ? EXIT_OK : EXIT_FAILED;
}

static int start(struct demo *demo, struct error *error) {
    for (enum demo_engine i = 0; i < DEMO_ENGINE_COUNT; i++) {
        struct sim_options options = demo_engine_options(i);
        demo->engines[i] = sim_start(&options, error);
        if (!demo->engines[i])
            return EXIT_FAILED;
    }
    if (demo->listen)
        return start_gateway(demo, demo->listen, error);
    int status = start_gateway(demo, "127.0.0.1:4100", error);
    return status == EXIT_FAILED ? start_gateway(demo, "127.0.0.1:0", error) : status;
}

static void stop(struct demo *demo) {
    server_free(demo->gateway);
    config_release(demo->config);
    for (size_t i = 0; i < DEMO_ENGINE_COUNT; i++)
        sim_stop(demo->engines[i]);
}

static void invite(const struct demo *demo, const char *url) {
    struct buf program = buf_with_limit(64 * KIB), folder = buf_with_limit(64 * KIB);
    command_add_quoted(&program, span_of(program_invocation_name));
    command_add_quoted(&folder, span_of(demo->data_dir));
    fprintf(stderr,
            "The demo's dashboard is at %s. Its engines, users and incidents are simulated.\n"
            "While it runs, try in another terminal:\n\n"
            "  curl -N %s/v1/chat/completions -H 'content-type: application/json' \\\n"
            "    -d '{\"model\":\"rewrite\",\"stream\":true,"
            "\"messages\":[{\"role\":\"user\",\"content\":\"Hello\"}]}'\n"
            "  %s trace --data-dir %s\n\n",
            url, url, buf_text(&program), buf_text(&folder));
    if (demo->duration_ms == NONE)
        fputs("Ctrl-C ends it with a report.\n\n", stderr);
    else
        fprintf(stderr, "It ends with a report in %g s, or on Ctrl-C.\n\n",
                (double)demo->duration_ms / 1000);
    buf_free(&program);
    buf_free(&folder);
}

/* Shows the command, and runs it on the demo's data. `words` are its flags, up to a NULL. */
static int show(const struct demo *demo, const char *title, const char *name, command_main *command,
                const char *const *words) {
    char *arguments[8] = {"--data-dir", (char *)demo->data_dir};
    int count = 2;
    printf("\n%s\n\n$ pacer %s", title, name);
    for (; *words; words++)
        printf(" %s", arguments[count++] = (char *)*words);
    puts("\n");
    return command(count, arguments);
}

/* Fixes take seconds to replay, which Ctrl-C should not wait for a second time. */
static int tell_story(struct demo *demo) {
    int status =
        demo->has_shown_fixes
            ? show(demo, "The incident whose fixes were tried above:", "why", command_why,
                   WORDS("--workflow", DEMO_SLOWED_WORKFLOW, "--fixes", "off"))
            : show(demo,
                   "An incident, its cause, and fixes that were tried on its own calls:", "why",
                   command_why, WORDS("--workflow", DEMO_SLOWED_WORKFLOW));
    demo->has_shown_fixes = true;
    if (status != EXIT_OK)
        return status;
    return show(demo, "An experiment: would the small model do for ticket_summary?", "experiments",
                command_experiments, WORDS(NULL));
}

/* Until the end or Ctrl-C. A run that goes on for long tells its story on the way. */
static void wait_for_end(struct demo *demo, const char *url) {
    int64_t end = clock_after_ms(clock_now(), demo->duration_ms);
    int64_t story_at = clock_after_ms(clock_now(), STORY_AT_MS);
    if (end > clock_after_ms(story_at, STORY_AT_MS)) {
        if (command_await_signal(&demo->stops, story_at))
            return;
        tell_story(demo);
        fflush(stdout);
        fprintf(stderr,
                "\nThe same in the dashboard, where you can edit the fix and try it again:\n\n"
                "  %s/?page=findings&workflow=" DEMO_SLOWED_WORKFLOW "\n"
                "  %s/?page=experiments\n\n",
                url, url);
    }
    command_await_signal(&demo->stops, end);
}

static bool play(struct demo *demo, struct error *error) {
    char url[IDENTIFIER_MAX + 32];
    snprintf(url, sizeof url, "http://%s",
             url_join_host(demo->config->listen_host, server_port(demo->gateway)).text);
    struct demo_traffic *traffic = demo_traffic_start(url, error);
    if (!traffic)
        return false;
    invite(demo, url);
    wait_for_end(demo, url);
    fputs("\nWaiting for the open calls to end.\n\n", stderr);
    demo->outcome = demo_traffic_finish(traffic);
    return demo->outcome.answered ||
           FAIL(error, "the gateway answered none of %" PRId64 " calls", demo->outcome.calls);
}

static int report(struct demo *demo) {
    printf("Simulated traffic: %" PRId64 " users' calls, and any bulk job.\n%s\n",
           demo->outcome.calls, demo_describe_incidents(demo->outcome.calls));
    int status = report_print(demo->data_dir, demo->started_unix_us);
    if (status != EXIT_OK || !demo->outcome.showcase_id[0])
        return status;
    status = show(demo, "Where the time went in one call, whose engine was slow to start:", "trace",
                  command_trace, WORDS(demo->outcome.showcase_id));
    if (status == EXIT_OK)
        status = show(demo, "A cause that lies outside the gateway:", "why", command_why,
                      WORDS("--workflow", "order_agent", "--fixes", "off"));
    return status == EXIT_OK ? tell_story(demo) : status;
}

static int run(struct demo *demo) {
    struct error error;
    int status = start(demo, &error);
    if (status == EXIT_OK && !play(demo, &error))
        status = EXIT_FAILED;
    stop(demo);
    return status == EXIT_OK ? report(demo) : command_fail(status, "%s", error.message);
}

static int remove_entry(const char *path, const struct stat *facts, int type, struct FTW *place) {
    (void)facts, (void)type, (void)place;
    return remove(path);
}

static char scratch[PATH_MAX]; /* the data directory, unless one is given */

static void remove_scratch(void) {
    if (nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS) != 0)
        _Exit(command_fail(EXIT_FAILED, "cannot remove %s: %s", scratch, strerror(errno)));
}

int command_demo(int argc, char **argv) {
    struct demo demo = {.duration_ms = NONE, .started_unix_us = clock_unix_us()};
    const struct flag flags[] = {
        {"duration", FLAG_DURATION, &demo.duration_ms, "TIME",
         .help = "End after this long, such as 20s (default: on Ctrl-C)"},
        {"listen", FLAG_TEXT, &demo.listen, "HOST:PORT",
         .help = "A loopback address (default 127.0.0.1:4100, or else a free port)"},
        {"data-dir", FLAG_TEXT, &demo.data_dir, "DIR",
         .help = "Keep the traces here (default: a temporary folder)"},
    };
    flags_read(argc, argv,
               (struct usage_page){"demo", "[flags]",
                                   "Runs the gateway between simulated users and simulated "
                                   "engines, and ends with a report.\n"
                                   "It needs no key and no network.",
                                   FLAGS(flags)});
    demo.stops = command_block_signals(true);
    listener_prepare_process();
    const char *parent = getenv("TMPDIR");
    parent = parent && *parent ? parent : "/tmp";
    snprintf(scratch, sizeof scratch, "%s/pacer-demo-XXXXXX", parent);
    if (!demo.data_dir && (!(demo.data_dir = mkdtemp(scratch)) || atexit(remove_scratch) != 0))
        return command_fail(EXIT_FAILED, "cannot make a folder in %s: %s; give --data-dir", parent,
                            strerror(errno));
    return run(&demo);
}
