/* "pacer report" and "pacer trace", from their arguments to what they print. */
#include <fcntl.h>
#include <jansson.h>
#include <sys/wait.h>
#include <unistd.h>

#include "app/cli/command.h"
#include "app/cli/table.h"
#include "lib/base/human.h"
#include "lib/base/moment.h"
#include "lib/base/text.h"
#include "stored.h"

static struct buf printed[3] = {[1] = {.limit = MIB}, [2] = {.limit = MIB}};
#define OUT buf_text(&printed[STDOUT_FILENO])
#define ERR buf_text(&printed[STDERR_FILENO])

/* In a child, as a command may end its process. `words` has a space between arguments. */
static int run(int (*command)(int, char **), const char *words) {
    char line[512], paths[3][300], *argv[32] = {"--data-dir", data_dir}, *rest = line;
    int argc = 2, status;
    snprintf(line, sizeof line, "%s", words);
    while (rest && *rest)
        argv[argc++] = strsep(&rest, " ");
    for (int fd = 1; fd <= 2; fd++)
        snprintf(paths[fd], sizeof paths[fd], "%s/%d", scratch, fd);
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        for (int fd = 1; fd <= 2; fd++)
            dup2(open(paths[fd], O_WRONLY | O_CREAT | O_TRUNC, 0600), fd);
        command_exit(command(argc, argv));
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    for (int fd = 1; fd <= 2; fd++) {
        buf_clear(&printed[fd]);
        assert_true(buf_add_file(&printed[fd], paths[fd]));
    }
    return WEXITSTATUS(status);
}

/* The client_request_id of each trace that was printed, run together. */
static const char *ids_printed(const char *words) {
    static char ids[64];
    char line[256], *end = ids;
    snprintf(line, sizeof line, "--format json %s", words);
    assert_int_equal(run(command_trace, line), EXIT_OK);
    *end = '\0';
    for (struct span rest = span_of(OUT); rest.len;) {
        struct span text = span_cut(&rest, '\n');
        json_t *trace = json_loadb(text.at, text.len, 0, NULL);
        assert_non_null(trace);
        end = stpcpy(end, json_string_value(json_object_get(trace, "client_request_id")));
        json_decref(trace);
    }
    return ids;
}

static void traces_are_picked_and_ordered(void **state) {
    (void)state;
    struct trace traces[7];
    for (int i = 0; i < 7; i++) {
        traces[i] = call_at(i * 10 * US_PER_HOUR);
        traces[i].client_request_id = (struct span){&"abcdefa"[i], 1};
        traces[i].total_us = "3715246"[i] - '0';
    }
    traces[2].status = CALL_TIMEOUT;
    traces[3].workflow = SPAN("rewrite");
    store_calls(traces, COUNT(traces));
    assert_string_equal(ids_printed(""), "abcdefa");
    assert_string_equal(ids_printed("--last 3"), "efa");
    assert_string_equal(ids_printed("--slowest 1"), "b");
    assert_string_equal(ids_printed("--slowest 3"), "bad");
    assert_string_equal(ids_printed("--status timeout"), "c");
    assert_string_equal(ids_printed("--workflow rewrite"), "d");
    assert_string_equal(ids_printed("a"), "aa");
    char id[REQUEST_ID_TEXT_SIZE], from[CLOCK_TEXT_SIZE], to[CLOCK_TEXT_SIZE], window[128];
    assert_string_equal(ids_printed(request_id_format(traces[4].id, id).at), "e");
    clock_format(start_us + 10 * US_PER_HOUR, from);
    clock_format(start_us + 30 * US_PER_HOUR, to);
    snprintf(window, sizeof window, "--from %s --to %s", from, to);
    assert_string_equal(ids_printed(window), "bc");
    assert_string_equal(ids_printed("--since 1h"), "");
    assert_contains(ERR, "no traces match");
    assert_int_equal(run(command_trace, "req_0000000000000001"), EXIT_FAILED);
    assert_contains(ERR, "no trace has the id");
    assert_int_equal(run(command_trace, "c"), EXIT_OK);
    assert_contains(OUT, "status timeout");
    assert_contains(OUT, "█");
}

static void no_data_is_said_and_nothing_is_created(void **state) {
    (void)state;
    assert_int_equal(run(command_report, ""), EXIT_FAILED);
    assert_contains(ERR, "no data in");
    assert_int_equal(run(command_trace, ""), EXIT_FAILED);
    assert_int_not_equal(access(data_dir, F_OK), 0);
    store_calls(NULL, 0);
    assert_int_equal(run(command_report, "--format json"), EXIT_OK);
    assert_contains(OUT, "\"rows\":[]}");
    assert_contains(ERR, "no calls");
}

static void bad_flags_are_named(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"--by tennant", "did you mean \"tenant\""},
        {"--by ttft_ms", "the labels are workflow,"},
        {"--by tier,tier", "twice"},
        {"--view features", "expected model"},
        {"--since 5", "with a unit"},
        {"--since 1h --from 2h", "not both"},
        {"--from 2026-02-30", "expected a time"},
        {"--from 1h --to 2h", "earlier"},
        {"--tz Mars/Olympus", "unknown time zone"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_int_equal(run(command_report, cases[i][0]), EXIT_USAGE);
        assert_contains(ERR, cases[i][1]);
    }
    assert_int_equal(run(command_trace, "--last 1 --slowest 1"), EXIT_USAGE);
}

static void a_report_that_cannot_be_whole_fails(void **state) {
    (void)state;
    struct trace traces[] = {call_at(0), call_at(2 * US_PER_DAY)};
    store_calls(traces, COUNT(traces));
    apply_retention((struct retention){86400000, NONE, NONE, NONE}, 3 * US_PER_DAY);
    assert_int_equal(run(command_report, "--since 9d --format json"), EXIT_OK);
    assert_contains(OUT, "\"calls\":2,");
    assert_string_equal(ERR, "");
    assert_int_equal(run(command_report, "--since 9d --format json --by tenant"), EXIT_OK);
    assert_contains(OUT, "\"calls\":2,");
    assert_int_equal(run(command_report, "--since 9d --format json --by user"), EXIT_FAILED);
    assert_string_equal(OUT, "");
    assert_contains(ERR, "no longer kept");
}

/* Lines of one table end in a right-aligned cell, so they are equally wide. */
static void assert_safe_and_aligned(size_t first_line, size_t line_count) {
    struct span rest = span_of(OUT);
    assert_true(text_is_utf8(rest));
    assert_null(strchr(OUT, '\x1b'));
    size_t i = 0;
    for (size_t table_width = 0; rest.len; i++) {
        size_t width = text_width(span_cut(&rest, '\n'));
        assert_in_range(width, 0, TABLE_WIDTH);
        if (i == first_line)
            table_width = width;
        else if (i > first_line && i < first_line + line_count)
            assert_int_equal(width, table_width);
    }
    assert_true(i >= first_line + line_count);
}

static void odd_names_stay_text(void **state) {
    (void)state;
    struct buf wide = buf_with_limit(KIB);
    for (int i = 0; i < 40; i++)
        buf_add_text(&wide, "상담");
    const char *names[] = {"=1+1", "a \"b\", c", "\x1b[2J\n", "\xff\xfe", "고객", buf_text(&wide)};
    struct trace traces[COUNT(names)];
    for (size_t i = 0; i < COUNT(names); i++) {
        traces[i] = call_at((int64_t)i);
        traces[i].workflow = span_of(names[i]);
    }
    traces[2].client_request_id = SPAN("x");
    store_calls(traces, COUNT(traces));
    assert_int_equal(run(command_report, "--since 9d"), EXIT_OK);
    assert_safe_and_aligned(3, COUNT(names) + 2);
    assert_contains(OUT, "Cost leaves out 6 of 6 calls");
    assert_int_equal(run(command_trace, ""), EXIT_OK);
    assert_safe_and_aligned(0, COUNT(names) + 1);
    assert_int_equal(run(command_trace, "x"), EXIT_OK);
    assert_safe_and_aligned(0, 0);
    for (int i = 0; i < 2; i++) {
        assert_int_equal(run(i ? command_trace : command_report, "--since 9d --format csv"),
                         EXIT_OK);
        assert_contains(OUT, "'=1+1,");
        assert_contains(OUT, "\"a \"\"b\"\", c\",");
        assert_contains(OUT, "\\x1b[2J\\x0a,");
        assert_contains(OUT, "\\xff\\xfe,");
    }
    assert_int_equal(run(command_report, "--since 9d --format json"), EXIT_OK);
    json_t *report = json_loads(OUT, JSON_REJECT_DUPLICATES, NULL);
    json_t *row = json_array_get(json_object_get(report, "rows"), 0);
    assert_string_equal(json_string_value(json_object_get(row, "workflow")), names[2]);
    assert_true(json_is_null(json_object_get(row, "cost_usd")));
    json_decref(report);
    buf_free(&wide);
}

static void times_are_read_in_the_zone(void **state) {
    (void)state;
    const int64_t nine_utc = INT64_C(1772355600) * US_PER_S;
    static const char *const same[] = {"2026-03-01T18:00", "2026-03-01 18:00:00.000000999",
                                       "2026-03-01T09:00Z", "2026-03-01T03:30:00-05:30", "2h"};
    static const char *const bad[] = {"",
                                      "2026",
                                      "2026-13-01",
                                      "2026-00-10",
                                      "2026-03-00",
                                      "2026-03-01T24:00",
                                      "2026-03-01T09:00:00.",
                                      "2026-03-01T09:00+9"};
    struct error error;
    int64_t unix_us = 0;
    assert_true(moment_use_zone("+09:00", &error));
    for (size_t i = 0; i < COUNT(same); i++) {
        assert_true(moment_parse(span_of(same[i]), nine_utc + 2 * US_PER_HOUR, &unix_us));
        assert_int_equal(unix_us, nine_utc);
    }
    for (size_t i = 0; i < COUNT(bad); i++)
        assert_false(moment_parse(span_of(bad[i]), 0, &unix_us));
    assert_string_equal(moment_format_with_zone(nine_utc).text, "2026-03-01 18:00:00 +0900");
}

static void rounding_hides_no_failure(void **state) {
    (void)state;
    assert_string_equal(human_share(0.99999).text, ">99.9%");
    assert_string_equal(human_share(0.00001).text, "<0.1%");
    assert_string_equal(human_us(999600).text, "1.00s");
    assert_string_equal(human_us(179.7e6).text, "3m00s");
    assert_string_equal(human_us(NONE).text, "-");
    assert_string_equal(human_count(1234567).text, "1,234,567");
    assert_string_equal(human_usd(1e-8).text, "<$0.000001");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(traces_are_picked_and_ordered),
        scratch_test(no_data_is_said_and_nothing_is_created),
        scratch_test(bad_flags_are_named),
        scratch_test(a_report_that_cannot_be_whole_fails),
        scratch_test(odd_names_stay_text),
        cmocka_unit_test(times_are_read_in_the_zone),
        cmocka_unit_test(rounding_hides_no_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
