#include "app/cli/bench.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "app/bench/document.h"
#include "app/bench/saved.h"

/* Opened before the run, so that a bad path costs nothing, and emptied only after it. */
struct output {
    const char *path;
    FILE *file;
};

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

/* `taken` is the path of an output that is open already, or NULL. */
static bool open_output(struct output *output, const char *taken, const struct bench_flags *flags,
                        const struct bench_plan *plan) {
    const char *problem;
    if (!output->path)
        return true;
    if (is_input(output->path, flags, plan))
        problem = "it is an input of this run";
    else if (is_same_file(output->path, taken))
        problem = "--out and --html need a file each";
    else if ((output->file = fopen(output->path, "ae")))
        return true;
    else
        problem = strerror(errno);
    command_fail(EXIT_USAGE, "cannot write %s: %s", output->path, problem);
    return false;
}

static bool empty_output(const struct output *output) {
    struct stat status;
    int fd = fileno(output->file);
    return fstat(fd, &status) == 0 && (!S_ISREG(status.st_mode) || ftruncate(fd, 0) == 0);
}

static bool check_output(const struct output *output, bool written) {
    if (written && fflush(output->file) == 0)
        return true;
    command_fail(EXIT_FAILED, "cannot write %s: %s", output->path, strerror(errno));
    return false;
}

static bool write_html(const struct output *output, const struct study *study) {
    struct buf page = buf_with_limit(64 * MIB);
    bench_add_html(&page, study);
    bool written = !page.failed && empty_output(output) &&
                   fwrite(page.data, 1, page.len, output->file) == page.len;
    buf_free(&page);
    return check_output(output, written);
}

static bool print_summary(const json_t *summary, int format) {
    struct buf text = buf_with_limit(64 * MIB);
    if (format == FORMAT_JSON) {
        document_write(&text, summary, 2);
        buf_add_char(&text, '\n');
    } else {
        bench_add_text(&text, summary);
    }
    bool printed = output_flush(&text);
    buf_free(&text);
    fflush(stdout);
    const json_t *warnings = json_object_get(summary, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        command_note("%s", json_string_value(json_array_get(warnings, i)));
    return printed;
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
                  const struct study *study, const struct output *out, const struct output *html) {
    bool whole =
        !out->file || check_output(out, empty_output(out) && saved_write(out->file, study, plan));
    whole &= !html->file || write_html(html, study);
    whole &= print_summary(study->summary, flags->source.format);
    return whole ? verdict_of(study, &flags->study) : EXIT_FAILED;
}

static int run(struct bench_flags *flags, struct bench_plan *plan, const struct origin *origin,
               const struct output *out, const struct output *html) {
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

static int run_with_outputs(struct bench_flags *flags, struct bench_plan *plan,
                            const struct origin *origin) {
    struct output out = {.path = flags->out}, html = {.path = flags->html};
    bool opened = open_output(&out, NULL, flags, plan) && open_output(&html, out.path, flags, plan);
    int status = opened ? run(flags, plan, origin, &out, &html) : EXIT_USAGE;
    if (out.file)
        fclose(out.file);
    if (html.file)
        fclose(html.file);
    return status;
}

static int check_url(const struct url *url) {
    if (url->credentials.at)
        return command_fail(EXIT_USAGE, "--url: give credentials with --api-key-env or --header");
    for (size_t api = 0; api < API_COUNT; api++)
        if (span_ends(url->path, api_paths[api]))
            return command_fail(EXIT_USAGE,
                                "--url is the base URL: leave out %s, and give "
                                "--route %s",
                                api_paths[api], api_names[api]);
    return EXIT_OK;
}

int command_bench(int argc, char **argv) {
    struct bench_flags flags;
    struct error error;
    int status;
    if (!bench_parse_flags(argc, argv, &flags, &status))
        return status;
    struct origin *origin = origin_new(flags.url, flags.ca_file, &error);
    if (!origin)
        return command_fail(EXIT_USAGE, "--url: %s", error.message);
    struct bench_plan plan;
    status =
        plan_init(&plan) ? check_url(&origin->url) : command_fail(EXIT_FAILED, "out of memory");
    if (status == EXIT_OK)
        status = bench_build_plan(&flags, &plan);
    if (status == EXIT_OK)
        status = run_with_outputs(&flags, &plan, origin);
    plan_free(&plan);
    origin_free(origin);
    return status;
}
