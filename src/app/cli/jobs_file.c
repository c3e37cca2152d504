#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "app/bench/lines.h"
#include "app/cli/jobs.h"
#include "core/config/config.h"
#include "lib/base/text.h"
#include "lib/json/write.h"

/* A pipe cannot be rewound to look for an encoding, so it is taken as UTF-8. */
static bool open_lines(struct lines *lines, const char *path, struct error *error) {
    struct stat status;
    bool is_stdin = strcmp(path, "-") == 0;
    if (!is_stdin && (stat(path, &status) != 0 || !S_ISFIFO(status.st_mode)))
        return lines_open(lines, path, error);
    *lines = (struct lines){is_stdin ? stdin : fopen(path, "rbe"), path,
                            .text = buf_with_limit(32 * MIB)};
    return lines->file || FAIL(error, "cannot read %s: %s", path, strerror(errno));
}

static bool read_text(const char *path, struct buf *text, struct error *error) {
    struct lines lines;
    enum read_result result = open_lines(&lines, path, error) ? READ_ONE : READ_FAILED;
    while (result == READ_ONE && (result = lines_next(&lines, error)) == READ_ONE) {
        struct span line = buf_span(&lines.text);
        /* Files that were joined keep their marks. */
        buf_add(text, text_skip_bom(line));
        buf_add_char(text, '\n');
        if (!text_is_utf8(line)) {
            error_format(error, "%s:%" PRId64 ": this is not UTF-8; save the file as that", path,
                         lines.number);
            result = READ_FAILED;
        }
    }
    lines_close(&lines);
    return result == READ_END &&
           (!text->failed || FAIL(error, "%s is too large for one job; split it", path));
}

static bool add_lines(struct job_file *file, const char *path, struct span text, struct jdoc *doc,
                      struct error *error) {
    struct span whole = text;
    const char *problem = doc->problem; /* that it has as one value */
    size_t offset = doc->problem_offset;
    buf_add_char(&file->body, '[');
    for (int64_t number = 1; text.len; number++) {
        struct span line = span_trim(span_cut(&text, '\n'));
        if (!line.len)
            continue;
        bool is_json = jdoc_scan(doc, line);
        if (!is_json && !file->lines.len && line.len == 1) { /* it is one value, on many lines */
            for (number = 0, whole = span_head(whole, offset + 1); whole.len; number++)
                span_cut(&whole, '\n');
            return FAIL(error, "%s:%" PRId64 ": this is not valid JSON: %s", path, number, problem);
        }
        if (!is_json)
            return FAIL(error,
                        "%s:%" PRId64 ": this is not valid JSON: %s, at byte %zu of the line. Each "
                        "line must hold one request",
                        path, number, doc->problem, doc->problem_offset);
        buf_add_text(&file->body, file->lines.len ? "," : "");
        buf_add(&file->body, line);
        buf_add(&file->lines, (struct span){(const char *)&number, sizeof number});
    }
    buf_add_char(&file->body, ']');
    return file->lines.len || FAIL(error, "%s has no requests", path);
}

/* Adds a whole job's members, but for those that a flag has given. */
static void add_members(struct buf *body, const struct jnode *job, bool has_workflow,
                        bool has_parallel) {
    const char *comma = "";
    JNODE_EACH_KEY(key, job) {
        if ((has_workflow && jnode_is(key, "workflow")) ||
            (has_parallel && jnode_is(key, "parallel")))
            continue;
        buf_printf(body, "%s%.*s:", comma, SPAN_ARG(jnode_raw(key)));
        buf_add(body, jnode_raw(jnode_value(key)));
        comma = ",";
    }
}

bool job_file_read(struct job_file *file, const char *path, const char *workflow, int64_t parallel,
                   struct error *error) {
    struct buf text = buf_with_limit(GIB), *body = &file->body;
    *file = (struct job_file){text, text};
    struct jdoc doc = {.max_depth = CONFIG_JSON_DEPTH_MAX, .skip_array_numbers = true};
    bool good = read_text(path, &text, error);
    const struct jnode *json = good ? jdoc_scan(&doc, buf_span(&text)) : NULL;
    buf_add_char(body, '{');
    if (workflow) {
        buf_add_text(body, "\"workflow\":");
        jwrite_string(body, span_of(workflow));
        buf_add_char(body, ',');
    }
    if (parallel != NONE)
        buf_printf(body, "\"parallel\":%" PRId64 ",", parallel);
    if (jnode_get(json, "requests")) {
        add_members(body, json, workflow, parallel != NONE);
    } else if (json) {
        buf_printf(body, json->type == J_ARRAY ? "\"requests\":%.*s" : "\"requests\":[%.*s]",
                   SPAN_ARG(jnode_raw(json)));
    } else if (good) {
        buf_add_text(body, "\"requests\":");
        good = add_lines(file, path, buf_span(&text), &doc, error);
    }
    buf_add_char(body, '}');
    jdoc_free(&doc);
    buf_free(&text);
    return good && (!body->failed || FAIL(error, "%s is too large for one job; split it", path));
}

void job_file_locate(const struct job_file *file, const char *path, struct error *refusal) {
    struct span rest = span_of(refusal->message);
    int64_t index, line;
    if (!span_is(span_cut(&rest, '['), "requests") ||
        !span_to_count(span_cut(&rest, ']'), &index) ||
        (size_t)index >= file->lines.len / sizeof line)
        return;
    memcpy(&line, file->lines.data + (size_t)index * sizeof line, sizeof line);
    error_format(refusal, "%s:%" PRId64 "%.*s", path, line, SPAN_ARG(rest));
}
