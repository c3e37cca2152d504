#include "app/cli/whatif.h"

#include "app/cli/source.h"
#include "services/store/period.h"

enum { LISTED_MAX = COUNT(((struct flag_list *)0)->items), TRAFFIC_MAX = 1000 };

struct options {
    struct source source;
    struct flag_list files, gate_texts, replica_texts, outage_texts;
    const char *traffic, *was_file, *learn_before;
    bool solve;

    struct whatif_change change;
    struct whatif_gate gates[LISTED_MAX];
    struct whatif_replicas replicas[2 * LISTED_MAX];
    struct span outages[LISTED_MAX];
    struct config *configs[LISTED_MAX], *was;
    struct candidate_verdict verdicts[LISTED_MAX];
};

static void read_flags(int argc, char **argv, struct options *o) {
    const struct flag flags[] = {
        {"config", FLAG_LIST, &o->files, "FILE", .letter = 'c',
         .help = "The changed configuration (default: the one in force)"},
        {"traffic", FLAG_TEXT, &o->traffic, "FACTOR", .help = "More or less traffic, such as 3x"},
        {"replicas", FLAG_LIST, &o->replica_texts, "NAME=N",
         .help = "Give an upstream that many replicas; may be repeated"},
        {"outage", FLAG_LIST, &o->outage_texts, "MODEL",
         .help = "The model is down throughout; may be repeated"},
        {"solve", FLAG_SWITCH, &o->solve,
         .help =
             "Find the fewest replicas, or the cheapest of several files, that keep the budgets"},
        {"fail-if", FLAG_LIST, &o->gate_texts, "GATE",
         .help = "worse, 'attainment<99%' or 'chat:cost_usd>+10%'; may be repeated"},
        {"was", FLAG_TEXT, &o->was_file, "FILE",
         .help = "The configuration of calls from before one was stored"},
        {"learn-before", FLAG_TEXT, &o->learn_before, "TIME",
         .help = "Learn the upstreams from earlier calls only, to test the method"},
        SOURCE_PERIOD_FLAGS(o->source),
    };
    flags_read(argc, argv,
               (struct usage_page){"whatif", "[-c NEW.yaml] [flags]",
                                   "Replays stored calls under a change, by default those of the "
                                   "last 7 days, and shows what would\nhave happened. It sends "
                                   "nothing. See docs/guides/whatif.md.",
                                   FLAGS(flags), .operands = &o->files});
    if (o->files.count > 1 && !o->solve)
        command_refuse("give one configuration, or add --solve to find the cheapest of several");
}

static double traffic_of(const char *text) {
    struct span number = span_of(text);
    double factor;
    number.len -= span_ends(number, "x") || span_ends(number, "X");
    if (!span_to_double(number, &factor) || factor <= 0 || factor > TRAFFIC_MAX)
        command_refuse("--traffic: expected a factor above 0 and up to %d, such as 3x or 0.5x",
                       TRAFFIC_MAX);
    return factor;
}

static struct whatif_replicas replicas_of(const char *text) {
    const char *sign = strrchr(text, '=');
    int64_t count;
    if (!sign || !span_to_count(span_of(sign + 1), &count) || count < 1 ||
        count > CONFIG_REPLICAS_MAX)
        command_refuse("--replicas: expected an upstream's name, = and a number from 1 to %d",
                       CONFIG_REPLICAS_MAX);
    return (struct whatif_replicas){span_between(text, sign), (size_t)count};
}

static void read_change(struct options *o) {
    struct error error;
    o->change = (struct whatif_change){.traffic = o->traffic ? traffic_of(o->traffic) : 1,
                                       .replicas = o->replicas,
                                       .replica_count = o->replica_texts.count,
                                       .outages = o->outages,
                                       .outage_count = o->outage_texts.count};
    for (size_t i = 0; i < o->replica_texts.count; i++)
        o->replicas[i] = replicas_of(o->replica_texts.items[i]);
    for (size_t i = 0; i < o->outage_texts.count; i++)
        o->outages[i] = span_of(o->outage_texts.items[i]);
    for (size_t i = 0; i < o->gate_texts.count; i++)
        if (!whatif_gate_parse(span_of(o->gate_texts.items[i]), &o->gates[i], &error))
            command_refuse("--fail-if \"%.80s\": %s", o->gate_texts.items[i], error.message);
}

static struct config *load(const char *file, struct error *error) {
    return config_load(&(struct config_flags){file, .workers = NONE, .as_outline = true}, error);
}

static bool load_all(struct options *o, struct error *error) {
    for (size_t i = 0; i < o->files.count; i++)
        if (!(o->configs[i] = load(o->files.items[i], error)))
            return false;
    o->change.config = o->configs[0];
    return !o->was_file || (o->was = load(o->was_file, error));
}

/* Engines, and upstreams with a fixed number of places, unless --replicas names them. */
static void list_sought(struct options *o, const struct whatif *whatif) {
    const struct config *config = o->change.config ? o->change.config : whatif_config(whatif);
    for (size_t i = 0; config && i < config->upstream_count; i++) {
        struct span name = span_of(config->upstreams[i].name);
        bool is_sought = whatif_has_engine(whatif, name) || config->upstreams[i].concurrency > 0;
        for (size_t j = 0; j < o->replica_texts.count; j++)
            is_sought &= !span_equal(o->replicas[j].upstream, name);
        if (is_sought && o->change.replica_count < COUNT(o->replicas))
            o->replicas[o->change.replica_count++] = (struct whatif_replicas){name, 1};
    }
}

static bool solve(struct options *o, struct whatif *whatif, struct whatif_answer *answer,
                  struct error *error) {
    struct solve_goal goal = {o->gates, o->gate_texts.count};
    size_t fixed = o->replica_texts.count;
    enum solve_answer found;
    if (o->files.count > 1) {
        answer->files = o->files.items;
        answer->verdicts = o->verdicts;
        answer->file_count = o->files.count;
        found = solve_candidates(whatif, &o->change, o->configs, o->files.count, &goal, o->verdicts,
                                 &answer->best, &answer->result, error);
    } else {
        list_sought(o, whatif);
        answer->replicas = o->replicas + fixed;
        if (!(answer->replica_count = o->change.replica_count - fixed))
            return FAIL(error, "--solve has nothing to choose: no upstream that --replicas leaves "
                               "open slows down under load or has a fixed concurrency. Give "
                               "several files to find the cheapest");
        found =
            solve_replicas(whatif, &o->change, o->replicas, fixed, &goal, &answer->result, error);
    }
    answer->is_solved = true;
    answer->is_found = found == SOLVE_FOUND;
    return found != SOLVE_FAILED;
}

static int judge_gates(const struct options *o, const struct whatif_result *result) {
    int status = EXIT_OK;
    struct error why;
    for (size_t i = 0; i < o->gate_texts.count; i++) {
        const char *text = o->gate_texts.items[i];
        if (o->gates[i].workflow.at && !whatif_row(result, o->gates[i].workflow))
            status = command_fail(EXIT_FAILED, "--fail-if %s: that workflow had no calls", text);
        for (size_t j = 0; j < result->row_count; j++)
            if (!whatif_gate_passes(&o->gates[i], &result->rows[j], &why))
                status = command_fail(EXIT_FAILED, "--fail-if %s: %s", text, why.message);
    }
    return status;
}

static int print(struct options *o, struct whatif *whatif) {
    static void (*const writers[])(struct buf *, const struct whatif_answer *) = {
        [FORMAT_TABLE] = whatif_add_table,
        [FORMAT_JSON] = whatif_add_json,
        [FORMAT_CSV] = whatif_add_csv};
    struct whatif_answer answer = {0};
    struct error error;
    int status;
    if (o->solve ? solve(o, whatif, &answer, &error)
                 : whatif_predict(whatif, &o->change, &answer.result, &error)) {
        writers[o->source.format](&o->source.out, &answer);
        status = !o->solve         ? judge_gates(o, &answer.result)
                 : answer.is_found ? EXIT_OK
                                   : EXIT_FAILED;
    } else {
        status = o->source.db.failed ? EXIT_FAILED : command_fail(EXIT_USAGE, "%s", error.message);
    }
    whatif_result_free(&answer.result);
    return status;
}

static int run(struct options *o) {
    struct error error;
    struct period learned = {0};
    if (!load_all(o, &error))
        return command_fail(EXIT_USAGE, "%s", error.message);
    if (o->learn_before &&
        !period_choose(&(struct period_words){.from = o->learn_before, .prefix = "--"}, NONE,
                       &learned, &error))
        return command_fail(EXIT_USAGE, "--learn-before: expected a time, as for --from");
    struct whatif *whatif = whatif_open(
        &o->source.db,
        &(struct whatif_query){o->source.period, NONE, o->was, .learn_before_us = learned.from_us},
        &error);
    int status = whatif                ? print(o, whatif)
                 : o->source.db.failed ? EXIT_FAILED
                                       : command_fail(EXIT_FAILED, "%s", error.message);
    whatif_close(whatif);
    return status;
}

int command_whatif(int argc, char **argv) {
    struct options o = {0};
    read_flags(argc, argv, &o);
    read_change(&o);
    o.source.file = o.files.items[0];
    source_open(&o.source, 7 * US_PER_DAY);
    int status = run(&o);
    for (size_t i = 0; i < o.files.count; i++)
        config_release(o.configs[i]);
    config_release(o.was);
    return source_close(&o.source, status);
}
