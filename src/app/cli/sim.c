#include "app/sim/sim.h"
#include "app/cli/command.h"
#include "lib/net/io/listener.h"
#include "lib/net/io/url.h"

enum { HOUR_MS = 3600000, TOKENS_MAX = 100000000, OUTPUT_TOKENS_MAX = 1000000 };

/* Flags whose absence matters. Each is NONE until given. */
struct engine_flags {
    int profile, policy;
    int64_t max_batch, max_batched_tokens, kv_tokens, prefix_cache_tokens;
    double ttft_ms, tpot_ms;
};

struct sim_flags {
    const char *listen;
    struct engine_flags engine;
    struct flag_list faults;
    int64_t seed;
};

static void parse(int argc, char **argv, struct sim_flags *f, struct sim_options *o) {
    struct engine_flags *e = &f->engine;
    const struct flag flags[] = {
        {"listen", FLAG_TEXT, &f->listen, "HOST:PORT",
         .help = "Default 127.0.0.1:8000; port 0 picks one"},
        {"profile", FLAG_CHOICE, &e->profile, "h100|a100|instant|rtx4090|rtxpro6000",
         .help = "What a step costs (default h100)"},
        {"max-batch", FLAG_COUNT, &e->max_batch, "N", "Streams that run at once (default 256)",
         .min = 1},
        {"max-batched-tokens", FLAG_COUNT, &e->max_batched_tokens, "N",
         "Tokens in one step (default 2048)", .min = 1},
        {"kv-tokens", FLAG_COUNT, &e->kv_tokens, "N",
         "Tokens in memory; past it streams are preempted", .min = 1},
        {"scheduling-policy", FLAG_CHOICE, &e->policy, "fcfs|priority",
         .help = "Whether a request's priority counts (default fcfs)"},
        {"prefix-cache-tokens", FLAG_COUNT, &e->prefix_cache_tokens, "N",
         "Size of the prefix cache (default 400000; 0 is off)", .max = TOKENS_MAX},
        {"context-tokens", FLAG_COUNT, &o->context_tokens, "N", "Refuse a longer prompt and answer",
         .min = 1},
        {"ttft-ms", FLAG_NUMBER, &e->ttft_ms, "MS",
         .help = "A fixed time to the first token, in place of the shared step"},
        {"tpot-ms", FLAG_NUMBER, &e->tpot_ms, "MS",
         .help = "A fixed time between tokens, likewise"},
        {"delay-ms", FLAG_NUMBER, &o->delay_ms, "MS",
         .help = "A network's round trip, added to every call"},
        {"output-tokens", FLAG_COUNT, &o->plan.output_tokens, "N",
         "Length of an answer that no cap cuts (default 64)", .min = 1, .max = OUTPUT_TOKENS_MAX},
        {"reasoning-tokens", FLAG_COUNT, &o->plan.reasoning_tokens, "N",
         "Reasoning ahead of each answer (default 0)", .max = OUTPUT_TOKENS_MAX},
        {"requests-per-minute", FLAG_COUNT, &o->requests_per_minute, "N", "Answer 429 past this",
         .min = 1},
        {"tokens-per-minute", FLAG_COUNT, &o->tokens_per_minute, "N", "Answer 429 past this",
         .min = 1},
        {"fault", FLAG_LIST, &f->faults, "FAULT",
         .help = "Such as slow_start,wait=10s,share=5%; may be repeated"},
        {"seed", FLAG_COUNT, &f->seed, "N", .help = "For answers and faults (default 0)"},
    };
    flags_read(
        argc, argv,
        (struct usage_page){
            "sim", "[flags]",
            "A simulated engine that speaks the OpenAI and Anthropic APIs.\n"
            "Faults: slow_start, stall, crawl, buffer, cut, unfinished, malformed, error,\n"
            "reset, quota, flap, or a status such as 429 or 503. See docs/reference/simulator.md.",
            FLAGS(flags)});
}

static int64_t given_or(int64_t given, int64_t otherwise) {
    return given == NONE ? otherwise : given;
}

static void set_engine(const struct engine_flags *f, struct sim_options *o) {
    struct engine_options *e = &o->engine;
    *e = engine_options_for((enum engine_profile)given_or(f->profile, PROFILE_H100));
    e->max_batch = given_or(f->max_batch, e->max_batch);
    e->max_batched_tokens = given_or(f->max_batched_tokens, e->max_batched_tokens);
    e->kv_tokens = given_or(f->kv_tokens, e->kv_tokens);
    e->prefix_cache_tokens = given_or(f->prefix_cache_tokens, e->prefix_cache_tokens);
    e->by_priority = f->policy == 1;
    e->scripted = f->ttft_ms >= 0 || f->tpot_ms >= 0;
    e->ttft_ms = MAX(f->ttft_ms, 0);
    e->tpot_ms = MAX(f->tpot_ms, 0);
    if (e->ttft_ms > HOUR_MS || e->tpot_ms > HOUR_MS || o->delay_ms > HOUR_MS)
        command_refuse("--ttft-ms, --tpot-ms and --delay-ms may be at most %d", HOUR_MS);
    bool shapes_step = given_or(f->profile, PROFILE_INSTANT) != PROFILE_INSTANT ||
                       f->max_batch != NONE || f->max_batched_tokens != NONE ||
                       f->kv_tokens != NONE || e->by_priority;
    if (e->scripted && shapes_step)
        command_refuse("--ttft-ms and --tpot-ms replace the shared step, so leave out --profile, "
                       "--max-batch, --max-batched-tokens, --kv-tokens and --scheduling-policy");
}

static int serve(const struct sim_options *options) {
    sigset_t stops = command_block_signals(false);
    listener_prepare_process();
    struct error error;
    struct sim *sim = sim_start(options, &error);
    if (!sim)
        return command_fail(EXIT_FAILED, "%s", error.message);
    fprintf(stderr, "listening on http://%s\n", url_join_host(options->host, sim_port(sim)).text);
    sigwait(&stops, &(int){0});
    sim_stop(sim);
    return EXIT_OK;
}

int command_sim(int argc, char **argv) {
    struct sim_flags flags = {.listen = "127.0.0.1:8000",
                              .engine = {NONE, NONE, NONE, NONE, NONE, NONE, NONE, NONE}};
    struct sim_options options = sim_default_options(PROFILE_H100);
    struct error error;
    parse(argc, argv, &flags, &options);
    set_engine(&flags.engine, &options);
    for (size_t i = 0; i < flags.faults.count; i++)
        if (!sim_faults_parse(&options.faults, span_of(flags.faults.items[i]), &error))
            command_refuse("--fault: %s", error.message);
    struct span host;
    char host_text[IDENTIFIER_MAX];
    if (!url_split_host(span_of(flags.listen), &host, &options.port) || options.port == NONE ||
        host.len >= sizeof host_text)
        command_refuse("--listen \"%.80s\": expected HOST:PORT", flags.listen);
    snprintf(host_text, sizeof host_text, "%.*s", SPAN_ARG(host));
    options.host = host_text;
    options.plan.seed = (uint64_t)flags.seed;
    return serve(&options);
}
