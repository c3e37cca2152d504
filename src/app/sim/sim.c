#include "app/sim/sim.h"

#include <stdlib.h>

#include "app/sim/host.h"
#include "lib/net/io/listener.h"

/* An engine that is behind, or whose steps take no time, lets the sockets in between. */
enum { STEPS_PER_TURN = 64 };

struct sim_options sim_default_options(enum engine_profile profile) {
    return (struct sim_options){.host = "127.0.0.1",
                                .engine = engine_options_for(profile),
                                .plan.output_tokens = 64,
                                .context_tokens = NONE,
                                .requests_per_minute = NONE,
                                .tokens_per_minute = NONE};
}

static void run_steps(struct task *task) {
    struct sim *sim = CONTAINER_OF(task, struct sim, step);
    int64_t now = clock_now();
    for (int i = 0; i < STEPS_PER_TURN && engine_due(&sim->engine) <= now; i++)
        engine_advance(&sim->engine);
    timer_wake_by(sim->loop, &sim->step_timer, engine_due(&sim->engine));
}

static void begin_stop(struct task *task) {
    struct sim *sim = CONTAINER_OF(task, struct sim, stop);
    http_server_drain(sim->server, &sim->stopped);
    http_server_cut_off(sim->server);
}

static void end_stop(struct task *task) {
    loop_stop(CONTAINER_OF(task, struct sim, stopped)->loop);
}

static void *run(void *sim) {
    loop_run(((struct sim *)sim)->loop);
    return NULL;
}

static void destroy(struct sim *sim) {
    http_server_free(sim->server);
    loop_free(sim->loop);
    engine_free(&sim->engine);
    jdoc_free(&sim->doc);
    buf_free(&sim->out);
    free(sim);
}

static bool launch(struct sim *sim, struct error *error) {
    struct http_server_options server = {.handle = sim_route,
                                         .context = sim,
                                         .head_limit = 128 * KIB,
                                         .body_limit = 64 * MIB,
                                         .backlog_limit = SIM_REPLY_BYTES_MAX + MIB,
                                         .held_bodies = GIB,
                                         .head_timeout_ms = 30000};
    int fd;
    if (!engine_init(&sim->engine, &sim->options.engine, sim_call_wake))
        return FAIL(error, "cannot make the prefix cache: out of memory");
    sim->loop = loop_new(error);
    if (!sim->loop || !listener_open(sim->options.host, &sim->options.port, &fd, 1, error))
        return false;
    sim->server = http_server_new(sim->loop, fd, &server, error);
    if (!sim->server)
        return false;
    int problem = pthread_create(&sim->thread, NULL, run, sim);
    return !problem || FAIL(error, "cannot start a thread: %s", strerror(problem));
}

struct sim *sim_start(const struct sim_options *options, struct error *error) {
    struct sim *sim = malloc(sizeof *sim);
    if (!sim)
        return FAIL_NULL(error, "cannot start the simulator: out of memory");
    *sim = (struct sim){
        .options = *options,
        .stop.run = begin_stop,
        .stopped.run = end_stop,
        .step.run = run_steps,
        .step_timer.wake = &sim->step,
        .rate_limit = rate_limit_of(options->requests_per_minute, options->tokens_per_minute),
        .fault_dice = {options->plan.seed},
        .ids = {(uint64_t)clock_unix_us()},
        .doc = {.max_depth = 1024},
        .out = buf_with_limit(SIM_REPLY_BYTES_MAX),
    };
    sim->options.faults.set_at = clock_now();
    if (launch(sim, error))
        return sim;
    destroy(sim);
    return NULL;
}

int sim_port(const struct sim *sim) {
    return sim->options.port;
}

void sim_stop(struct sim *sim) {
    if (!sim)
        return;
    loop_send(sim->loop, &sim->stop);
    pthread_join(sim->thread, NULL);
    destroy(sim);
}
