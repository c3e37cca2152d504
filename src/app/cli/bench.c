#include "app/cli/bench.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "app/bench/document.h"
#include "app/bench/saved.h"

static bool is_same_file(const char *one, const char *other) {
    struct stat a, b;
    return other && stat(one, &a) == 0 && stat(other, &b) == 0 && S_ISREG(a.st_mode) &&
           a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static bool is_input(const char *path, const struct bench_flags *flags,
                     const struct bench_plan *plan) {
    for (const struct bench_group *g = plan->groups; g < plan->groups + plan->group_count; g++)
        if (is_same_file(path, g->prompts_file) || is_same_file(path, g->lengths_file) ||
            is_same_file(path, g->trace_file))
            return true;
    return is_same_file(path, flags->scenario) || is_same_file(path, flags->source.file) ||
           is_same_file(path, flags->ca_file);
}

/* Opened before the run, so that a bad path costs nothing, and emptied only after it. `taken` is
 * the path of an output that is open already. NULL without a path. */
static FILE *open_output(const char *path, const char *taken, const struct bench_flags *flags,
                         const struct bench_plan *plan) {
    if (!path)
        return NULL;
    if (is_input(path, flags, plan))
        command_refuse("cannot write %s: it is an input of this run", path);
    if (is_same_file(path, taken))
        command_refuse("cannot write %s: --out and --html need a file each", path);
    FILE *file = fopen(path, "ae");
    if (!file)
        command_refuse("cannot write %s: %s", path, strerror(errno));
    return file;
}

static bool empty_output(FILE *file) {
    struct stat status;
    int fd = fileno(file);
    return fstat(fd, &status) == 0 && (!S_ISREG(status.st_mode) || ftruncate(fd, 0) == 0);
}

static bool close_output(FILE *file, const char *path, bool written) {
    if (fclose(file) == 0 && written)
        return true;
    return command_fail(false, "cannot write %s: %s", path, strerror(errno));
}

static bool write_html(FILE *file, const struct study *study) {
    struct buf page = buf_with_limit(64 * MIB);
    bench_add_html(&page, study);
    bool written =
        !page.failed && empty_output(file) && fwrite(page.data, 1, page.len, file) == page.len;
    buf_free(&page);
    return written;
}

static bool print_summary(const json_t *summary, int format) {
    struct buf text = buf_with_limit(64 * MIB);
    if (format == FORMAT_JSON) {
        document_write(&text, summary, 2);
        buf_add_char(&text, '\n');
    } else {
        bench_add_text(&text, summary);
    }
    int status = command_output(&text, EXIT_OK);
    fflush(stdout);
    const json_t *warnings = json_object_get(summary, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        command_note("%s", json_string_value(json_array_get(warnings, i)));
    return status == EXIT_OK;
}

static int verdict_of(const struct study *study, const struct study_options *options) {
    const json_t *summary = study->summary;
    if (document_number_at(summary, "calls") == 0)
        return command_fail(EXIT_FAILED, "no call was measured: the run ended within its warm-up, "
                                         "or before a call was due");
    if (!(document_number_at(summary, "completed") > 0))
        return command_fail(EXIT_FAILED, "no call succeeded");
    if (options->sweep == SWEEP_RATE && !json_is_number(document_at(summary, "sweep.best")))
        return command_fail(EXIT_FAILED, "no rate held the budget");
    return *study->results[study->chosen].stopped_because ? EXIT_FAILED : EXIT_OK;
}

static int report(const struct bench_flags *flags, const struct bench_plan *plan,
                  const struct study *study, FILE *out, FILE *html) {
    bool whole =
        !out || close_output(out, flags->out, empty_output(out) && saved_write(out, study, plan));
    whole &= !html || close_output(html, flags->html, write_html(html, study));
    whole &= print_summary(study->summary, flags->source.format);
    return whole ? verdict_of(study, &flags->study) : EXIT_FAILED;
}

static int run(struct bench_flags *flags, struct bench_plan *plan, const struct origin *origin) {
    bench_build_plan(flags, plan);
    FILE *out = open_output(flags->out, NULL, flags, plan);
    FILE *html = open_output(flags->html, flags->out, flags, plan);
    struct error error;
    struct runner *runner =
        runner_new(origin, isatty(STDERR_FILENO) ? bench_show_progress : NULL, &error);
    if (!runner)
        return command_fail(EXIT_FAILED, "%s", error.message);
    struct study study;
    flags->study.on_step = bench_show_step;
    bool ran = study_run(&study, runner, plan, &origin->url, &flags->study);
    bench_clear_progress();
    /* The runner still catches signals, so a second Ctrl-C cannot spoil the files. */
    int status =
        ran ? report(flags, plan, &study, out, html) : command_fail(EXIT_FAILED, "out of memory");
    study_free(&study);
    runner_free(runner);
    return status;
}

static void check_url(const struct url *url) {
    for (size_t api = 0; api < API_COUNT; api++)
        if (span_ends(url->path, api_paths[api]))
            command_refuse("--url is the base URL: leave out %s, and give --route %s",
                           api_paths[api], api_names[api]);
}

int command_bench(int argc, char **argv) {
    /* Static, so that they are no leak when a refusal ends the process. */
    static struct origin *origin;
    static struct bench_plan plan;
    struct bench_flags flags;
    struct error error;
    bench_parse_flags(argc, argv, &flags);
    if (!(origin = origin_new(flags.url, flags.ca_file, &error)))
        command_refuse("--url: %s", error.message);
    check_url(&origin->url);
    int status =
        plan_init(&plan) ? run(&flags, &plan, origin) : command_fail(EXIT_FAILED, "out of memory");
    plan_free(&plan);
    origin_free(origin);
    return status;
}
