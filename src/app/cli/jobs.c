#include <inttypes.h>

#include "app/cli/jobs.h"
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
    int format, status;

    struct client client;
    struct jdoc doc;
    struct job_file file;
    struct buf path, text, out; /* `text` is a request's body, or a job's last event */
};

/* The command ends the process, whether it fails or not, so nothing in the session is freed. */
#define give_up(...) command_exit(command_fail(EXIT_FAILED, __VA_ARGS__))
#define NOT_PACER "the answer is not from pacer; check --url"

static struct span ask(struct session *s, struct client_request request) {
    if (!client_ask(&s->client, &request))
        give_up("%s", s->client.why.message);
    return buf_span(&s->client.body);
}

static struct span path_of(struct session *s, struct span id, const char *action) {
    buf_clear(&s->path);
    buf_add_text(&s->path, "/pacer/jobs/");
    text_add_percent_encoded(&s->path, id, URL_RESERVED ".");
    buf_printf(&s->path, "%s%s", action ? "/" : "", action ? action : "");
    return buf_span(&s->path);
}

static const struct jnode *print_job(struct session *s, struct span text) {
    const struct jnode *job = jdoc_scan(&s->doc, text);
    if (!jnode_get(job, "state"))
        give_up(NOT_PACER);
    if (s->format == FORMAT_JSON)
        buf_printf(&s->out, "%.*s\n", SPAN_ARG(text));
    else
        jobs_add_details(&s->out, job);
    return job;
}

static void watch(struct session *s, struct span id) {
    if (!jobs_watch(&s->client, path_of(s, id, "events"), &s->text))
        give_up("%s", s->client.why.message);
    const struct jnode *job = print_job(s, buf_span(&s->text));
    if (!jnode_is(jnode_get(job, "state"), "succeeded") || jnode_count(jnode_get(job, "failed")))
        s->status = EXIT_FAILED;
}

static void submit(struct session *s, struct span path) {
    struct error *why = &s->client.why;
    if (!job_file_read(&s->file, path.at, s->workflow, s->parallel, why))
        give_up("%s", why->message);
    struct client_request request = {"POST", SPAN("/pacer/jobs"), .body = buf_span(&s->file.body)};
    if (!client_ask(&s->client, &request)) {
        job_file_locate(&s->file, path.at, why);
        give_up("%s", why->message);
    }
    const struct jnode *job = jdoc_scan(&s->doc, buf_span(&s->client.body));
    struct span id = jnode_inner(jnode_get(job, "id"));
    if (!text_is_identifier(id))
        give_up(NOT_PACER);
    if (s->watches) {
        command_note("submitted %.*s; it goes on if you stop watching", SPAN_ARG(id));
        watch(s, id);
    } else {
        buf_printf(&s->out, "%.*s\n", SPAN_ARG(s->format == FORMAT_JSON ? jnode_raw(job) : id));
    }
}

static void list(struct session *s) {
    const char *const filters[][2] = {
        {"workflow", s->workflow}, {"state", s->state}, {"run", s->settings.run}};
    struct buf *query = &s->path;
    buf_printf(query, "limit=%" PRId64, s->limit);
    for (size_t i = 0; i < COUNT(filters); i++) {
        buf_printf(query, "&%s=", filters[i][0]);
        text_add_percent_encoded(query, span_of(filters[i][1]), URL_RESERVED);
    }
    struct client_request request = {"GET", SPAN("/pacer/jobs"), .query = buf_span(query)};
    const struct jnode *page = jdoc_scan(&s->doc, ask(s, request)), *jobs = jnode_get(page, "jobs");
    if (!jobs)
        give_up(NOT_PACER);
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
}

static bool copy_out(void *unused, struct buf *body) {
    (void)unused;
    bool written = fwrite(buf_span(body).at, 1, body->len, stdout) == body->len;
    buf_clear(body);
    return written;
}

static void print_results(struct session *s, struct span id) {
    const struct jnode *job =
        jdoc_scan(&s->doc, ask(s, (struct client_request){"GET", .path = path_of(s, id, NULL)}));
    int64_t failed = jnode_count(jnode_get(job, "failed"));
    if (!s->withheld && !jnode_is_set(jnode_get(job, "summary")))
        command_note("the job has not ended, so these are only the results so far");
    else if (!s->withheld && failed > 0)
        command_note("%" PRId64 " of these results are errors", failed);
    ask(s, (struct client_request){"GET", path_of(s, id, s->withheld ? "withheld" : "results"),
                                   .consume = copy_out});
}

static void act(struct session *s, enum verb verb, struct span id) {
    if (s->reason) {
        buf_add_text(&s->text, "{\"reason\":");
        jwrite_string(&s->text, span_of(s->reason));
        buf_add_char(&s->text, '}');
    }
    print_job(s, ask(s, (struct client_request){verb == SHOW ? "GET" : "POST",
                                                path_of(s, id, verb == SHOW ? NULL : verbs[verb]),
                                                .body = buf_span(&s->text)}));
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
    static struct session s;
    s = (struct session){
        .parallel = NONE,
        .limit = 50,
        .doc = {.max_depth = 2 * CONFIG_JSON_DEPTH_MAX, .skip_array_numbers = true},
        .path = buf_with_limit(MIB),
        .text = buf_with_limit(MIB),
        .out = buf_with_limit(GIB)};
    struct client_settings *given = &s.settings;
    struct flag_list words = {0};
    const struct flag flags[] = {
        CLIENT_FLAGS(given, "One of its keys"),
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
    struct span operand = span_of(words.items[1]);
    client_open(&s.client, &s.settings);
    if (verb == LIST)
        list(&s);
    else if (verb == SUBMIT || verb == WATCH || verb == RESULTS)
        (verb == SUBMIT ? submit : verb == WATCH ? watch : print_results)(&s, operand);
    else
        act(&s, (enum verb)verb, operand);
    command_exit(command_output(&s.out, s.status));
}
