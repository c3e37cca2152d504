#include <inttypes.h>

#include "app/cli/command.h"
#include "app/cli/jobs_file.h"
#include "app/cli/jobs_text.h"
#include "app/cli/jobs_watch.h"
#include "core/config/config.h"
#include "features/jobs/lifecycle.h"
#include "lib/base/text.h"
#include "lib/json/write.h"

enum verb { SUBMIT, LIST, SHOW, WATCH, RESULTS, RESUME, CANCEL, APPROVE, REJECT, VERB_COUNT };
static const char *const verbs[] = {"submit", "list",   "show",    "watch", "results",
                                    "resume", "cancel", "approve", "reject"};

struct session {
    struct client_settings settings;
    const char *workflow, *state, *reason;
    int64_t parallel, limit;
    bool watches, withheld;
    int format;

    struct client client;
    struct jdoc doc;
    struct buf path, out;
};

static int fail_as_told(const struct session *s) {
    return command_fail(EXIT_FAILED, "%s", s->client.why.message);
}

static struct span path_of(struct session *s, struct span id, const char *action) {
    buf_clear(&s->path);
    buf_add_text(&s->path, "/pacer/jobs/");
    text_add_percent_encoded(&s->path, id, URL_RESERVED ".");
    buf_printf(&s->path, "%s%s", action ? "/" : "", action ? action : "");
    return buf_span(&s->path);
}

static int refuse_answer(void) {
    return command_fail(EXIT_FAILED, "the answer is not from pacer; check --url");
}

static int print_job(struct session *s, struct span text, int status) {
    const struct jnode *job = jdoc_scan(&s->doc, text);
    if (!jnode_get(job, "state"))
        return refuse_answer();
    if (s->format == FORMAT_JSON)
        buf_printf(&s->out, "%.*s\n", SPAN_ARG(text));
    else
        jobs_add_details(&s->out, job);
    return command_output(&s->out, status);
}

static int watch(struct session *s, struct span id) {
    struct buf last = buf_with_limit(MIB);
    int status;
    if (jobs_watch(&s->client, path_of(s, id, "events"), &last)) {
        const struct jnode *job = jdoc_scan(&s->doc, buf_span(&last));
        bool went_well = jnode_is(jnode_get(job, "state"), "succeeded") &&
                         jnode_count(jnode_get(job, "failed")) == 0;
        status = print_job(s, buf_span(&last), went_well ? EXIT_OK : EXIT_FAILED);
    } else {
        status = fail_as_told(s);
    }
    buf_free(&last);
    return status;
}

static int acknowledge(struct session *s) {
    const struct jnode *job = jdoc_scan(&s->doc, buf_span(&s->client.body));
    struct span id = jnode_inner(jnode_get(job, "id"));
    if (!text_is_identifier(id))
        return refuse_answer();
    if (s->watches) {
        command_note("submitted %.*s; it goes on if you stop watching", SPAN_ARG(id));
        return watch(s, id);
    }
    buf_printf(&s->out, "%.*s\n", SPAN_ARG(s->format == FORMAT_JSON ? jnode_raw(job) : id));
    return command_output(&s->out, EXIT_OK);
}

static int submit(struct session *s, const char *path) {
    struct job_file file;
    struct error error;
    int status;
    if (!job_file_read(&file, path, s->workflow, s->parallel, &error)) {
        status = command_fail(EXIT_FAILED, "%s", error.message);
    } else if (client_ask(&s->client, &(struct client_request){"POST", SPAN("/pacer/jobs"),
                                                               .body = buf_span(&file.body)})) {
        status = acknowledge(s);
    } else {
        job_file_locate(&file, path, &s->client.why);
        status = fail_as_told(s);
    }
    job_file_free(&file);
    return status;
}

static int list(struct session *s) {
    const char *const filters[][2] = {
        {"workflow", s->workflow}, {"state", s->state}, {"run", s->settings.run}};
    struct buf *query = &s->path;
    buf_printf(query, "limit=%" PRId64, s->limit);
    for (size_t i = 0; i < COUNT(filters); i++) {
        buf_printf(query, "&%s=", filters[i][0]);
        text_add_percent_encoded(query, span_of(filters[i][1]), URL_RESERVED);
    }
    if (!client_ask(&s->client,
                    &(struct client_request){"GET", SPAN("/pacer/jobs"), .query = buf_span(query)}))
        return fail_as_told(s);
    const struct jnode *page = jdoc_scan(&s->doc, buf_span(&s->client.body));
    const struct jnode *jobs = jnode_get(page, "jobs");
    if (!jobs)
        return refuse_answer();
    if (s->format == FORMAT_JSON)
        buf_printf(&s->out, "%.*s\n", SPAN_ARG(jnode_raw(page)));
    else if (s->format == FORMAT_CSV)
        jobs_add_csv(&s->out, jobs);
    else if (jnode_first(jobs))
        jobs_add_table(&s->out, jobs);
    else
        command_note("no jobs");
    if (jnode_is_set(jnode_get(page, "next")))
        command_note("these are the newest; --limit shows more");
    return command_output(&s->out, EXIT_OK);
}

static bool copy_out(void *unused, struct buf *body) {
    (void)unused;
    bool written = fwrite(buf_span(body).at, 1, body->len, stdout) == body->len;
    buf_clear(body);
    return written;
}

static int print_results(struct session *s, struct span id) {
    struct client *client = &s->client;
    if (!client_ask(client, &(struct client_request){"GET", .path = path_of(s, id, NULL)}))
        return fail_as_told(s);
    const struct jnode *job = jdoc_scan(&s->doc, buf_span(&client->body));
    if (!s->withheld && !jnode_is_set(jnode_get(job, "summary")))
        command_note("the job has not ended, so these are only the results so far");
    else if (!s->withheld && jnode_count(jnode_get(job, "failed")) > 0)
        command_note("%" PRId64 " of these results are errors",
                     jnode_count(jnode_get(job, "failed")));
    struct client_request request = {"GET", path_of(s, id, s->withheld ? "withheld" : "results"),
                                     .consume = copy_out};
    return client_ask(client, &request) ? EXIT_OK : fail_as_told(s);
}

static int act(struct session *s, enum verb verb, struct span id) {
    struct buf body = buf_with_limit(MIB);
    if (s->reason) {
        buf_add_text(&body, "{\"reason\":");
        jwrite_string(&body, span_of(s->reason));
        buf_add_char(&body, '}');
    }
    struct client_request request = {verb == SHOW ? "GET" : "POST",
                                     path_of(s, id, verb == SHOW ? NULL : verbs[verb]),
                                     .body = buf_span(&body)};
    bool answered = client_ask(&s->client, &request);
    buf_free(&body);
    return answered ? print_job(s, buf_span(&s->client.body), EXIT_OK) : fail_as_told(s);
}

static int run(struct session *s, enum verb verb, const char *operand) {
    if (!client_open(&s->client, &s->settings))
        return command_fail(EXIT_USAGE, "%s", s->client.why.message);
    switch (verb) {
    case SUBMIT:
        return submit(s, operand);
    case LIST:
        return list(s);
    case WATCH:
        return watch(s, span_of(operand));
    case RESULTS:
        return print_results(s, span_of(operand));
    default:
        return act(s, verb, span_of(operand));
    }
}

static bool check_usage(const struct session *s, const struct flag_list *words, int *verb,
                        struct error *error) {
    struct spelling spelling = {.word = span_of(words->count ? words->items[0] : "list")};
    for (size_t i = 0; i < VERB_COUNT; i++)
        spelling_offer(&spelling, verbs[i]);
    if ((*verb = span_index(spelling.word, verbs, VERB_COUNT)) == NONE)
        return FAIL(error, "unknown action \"%.80s\"%s%s%s", spelling.word.at,
                    spelling.best ? "; did you mean \"" : "", spelling.best ? spelling.best : "",
                    spelling.best ? "\"?" : "");
    if (*verb == LIST ? words->count > 1 : words->count != 2 || !words->items[1][0])
        return FAIL(error, "%s takes %s", verbs[*verb],
                    *verb == LIST     ? "only flags"
                    : *verb == SUBMIT ? "one FILE"
                                      : "one job's ID");
    const struct {
        const char *flag;
        bool is_misplaced;
    } checks[] = {{"--workflow", s->workflow && *verb > LIST},
                  {"--parallel", s->parallel != NONE && *verb != SUBMIT},
                  {"--watch", s->watches && *verb != SUBMIT},
                  {"--state", s->state && *verb != LIST},
                  {"--format csv", s->format == FORMAT_CSV && *verb != LIST},
                  {"--withheld", s->withheld && *verb != RESULTS},
                  {"--reason", s->reason && *verb < CANCEL}};
    for (size_t i = 0; i < COUNT(checks); i++)
        if (checks[i].is_misplaced)
            return FAIL(error, "%s does not go with %s", checks[i].flag, verbs[*verb]);
    return true;
}

static const char about[] =
    "Submits jobs to a running gateway, and follows them.\n\n"
    "  submit FILE     Sends requests in JSON Lines (- is stdin), and prints the job's ID\n"
    "  list            The newest jobs\n"
    "  show ID         One job, with what awaits approval\n"
    "  watch ID        A progress bar until it ends. Exits 1 unless every item succeeded\n"
    "  results ID      Its results, as JSON Lines\n"
    "  resume ID       Lets it go on after its key was removed. Needs an admin's key\n"
    "  cancel ID       Stops it, and keeps the results so far\n"
    "  approve ID      Releases its withheld results\n"
    "  reject ID       Refuses them";

int command_jobs(int argc, char **argv) {
    struct session s = {.parallel = NONE,
                        .limit = 50,
                        .doc = {.max_depth = 2 * CONFIG_JSON_DEPTH_MAX, .skip_array_numbers = true},
                        .path = buf_with_limit(MIB),
                        .out = buf_with_limit(GIB)};
    struct client_settings *given = &s.settings;
    struct flag_list words = {0};
    const struct flag flags[] = {
        {"url", FLAG_TEXT, &given->url, "URL",
         .help = "The gateway (default: PACER_URL, or where ./pacer.yaml listens)"},
        {"config", FLAG_TEXT, &given->config_file, "FILE", "Ask the gateway of this file",
         .letter = 'c'},
        {"key", FLAG_TEXT, &given->key, "KEY", .help = "One of its keys (default: PACER_KEY)"},
        {"ca-file", FLAG_TEXT, &given->ca_file, "FILE",
         .help = "Trust these certificate authorities"},
        {"tenant", FLAG_TEXT, &given->tenant, "NAME", .help = "Speak for this tenant"},
        {"user", FLAG_TEXT, &given->user, "NAME", .help = "Who submits or decides"},
        {"run", FLAG_TEXT, &given->run, "ID", .help = "submit, list: the run"},
        {"workflow", FLAG_TEXT, &s.workflow, "NAME", .help = "submit, list: the workflow"},
        {"parallel", FLAG_COUNT, &s.parallel, "N", "submit: items at once (default 8)", .min = 1,
         .max = JOB_PARALLEL_MAX},
        {"idempotency-key", FLAG_TEXT, &given->idempotency_key, "TEXT",
         .help = "submit: a repeat with this key makes no second job"},
        {"watch", FLAG_SWITCH, &s.watches, .help = "submit: then watch it"},
        {"state", FLAG_TEXT, &s.state, "STATE",
         .help = "list: such as running, paused or awaiting_approval"},
        {"limit", FLAG_COUNT, &s.limit, "N", "list: how many (default 50)", .min = 1, .max = 1000},
        {"withheld", FLAG_SWITCH, &s.withheld, .help = "results: those that need approval"},
        {"reason", FLAG_TEXT, &s.reason, "TEXT", .help = "approve, reject: why, for the record"},
        {"format", FLAG_CHOICE, &s.format, "table|json|csv", .help = "Default table"},
    };
    flags_read(argc, argv,
               (struct usage_page){"jobs", "ACTION [FILE|ID] [flags]", about, FLAGS(flags),
                                   .operands = &words});
    int verb;
    struct error error;
    if (!check_usage(&s, &words, &verb, &error))
        command_refuse("%s (see \"pacer jobs --help\")", error.message);
    int status = run(&s, (enum verb)verb, words.items[1]);
    client_close(&s.client);
    jdoc_free(&s.doc);
    buf_free(&s.path);

    return status;
}
