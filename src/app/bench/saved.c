#include "app/bench/saved.h"

#include <math.h>

#include "app/bench/document.h"
#include "app/bench/summary.h"
#include "core/config/source.h"
#include "lib/base/text.h"

static json_t *amount(int64_t value, double divisor) {
    return document_number(value < 0 ? NAN : (double)value / divisor);
}

static json_t *record_as_json(const struct bench_record *r, const struct bench_plan *plan) {
    const struct {
        const char *name;
        json_t *value;
    } members[] = {
        {"group", json_string(plan->groups[r->group].name)},
        {"tenant", document_text(span_of(r->tenant))},
        {"line", amount(r->line ? r->line : NONE, 1)},
        {"start_ms", amount(r->start_us, 1e3)},
        {"end_ms", amount(r->end_us, 1e3)},
        {"lag_ms", amount(r->lag_us, 1e3)},
        {"status", json_string(call_status_names[r->status])},
        {"http_status", amount(r->http_status, 1)},
        {"error_code", document_text(span_of(r->error))},
        {"ttft_ms", amount(r->ttft_us, 1e3)},
        {"first_answer_ms", amount(r->first_answer_us, 1e3)},
        {"tpot_ms", amount(r->tpot_ns, 1e6)},
        {"total_ms", amount(r->total_us, 1e3)},
        {"icl_max_ms", amount(r->icl_max_us, 1e3)},
        {"chunks", amount(r->chunks, 1)},
        {"input_tokens", amount(r->input_tokens, 1)},
        {"cached_tokens", amount(r->cached_tokens, 1)},
        {"output_tokens", amount(r->output_tokens, 1)},
        {"usage_estimated", json_boolean(r->usage_estimated)},
        {"cost_usd", document_number(r->cost_usd)},
        {"correct", r->correct == NONE ? json_null() : json_boolean(r->correct)},
        {"within_budget", json_boolean(r->within_budget)},
        {"counted_apart", json_boolean(r->excluded_from_slo)},
    };
    json_t *object = json_object();
    for (size_t i = 0; i < COUNT(members); i++)
        json_object_set_new_nocheck(object, members[i].name, members[i].value);
    return object;
}

static bool flush(struct buf *text, FILE *file) {
    bool whole = !text->failed && fwrite(buf_span(text).at, 1, text->len, file) == text->len;
    buf_clear(text);
    return whole;
}

/* The records are written one by one, so that they are never all in memory as JSON. */
bool saved_write(FILE *file, const struct study *study, const struct bench_plan *plan) {
    struct buf text = buf_with_limit(64 * MIB);
    document_write(&text, study->summary, 2);
    text.len -= MIN(text.len, strlen("\n}"));
    buf_add_text(&text, ",\n  \"records\": [");
    bool whole = true, is_sweep = json_object_get(study->summary, "sweep");
    const char *separator = "\n    ";
    for (size_t step = 0; step < study->count; step++) {
        for (size_t i = 0; whole && i < study->results[step].count; i++) {
            json_t *record = record_as_json(&study->results[step].records[i], plan);
            if (is_sweep)
                document_set_number(record, "step", (double)step);
            buf_add_text(&text, separator);
            document_write(&text, record, 0);
            json_decref(record);
            separator = ",\n    ";
            whole = flush(&text, file);
        }
    }
    buf_add_text(&text, "\n  ]\n}\n");
    whole = whole && flush(&text, file);
    buf_free(&text);
    return whole;
}

static int64_t read_amount(const json_t *object, const char *name, double factor) {
    double value = document_number_at(object, name) * factor;
    return value >= 0 && value < 1e18 ? llround(value) : NONE;
}

static bool read_record(const json_t *object, struct bench_record *record) {
    const json_t *correct = json_object_get(object, "correct");
    int status = span_index(span_of(document_text_at(object, "status")), call_status_names,
                            CALL_STATUS_COUNT);
    *record = (struct bench_record){
        .group = span_hash(span_of(document_text_at(object, "group"))), /* only to pair calls */
        .line = MAX(read_amount(object, "line", 1), 0),
        .start_us = read_amount(object, "start_ms", 1e3),
        .end_us = read_amount(object, "end_ms", 1e3),
        .cost_usd = document_number_at(object, "cost_usd"),
        .status = status == NONE ? CALL_ERROR : (enum call_status)status,
        .correct = json_is_boolean(correct) ? json_is_true(correct) : NONE,
        .within_budget = json_is_true(json_object_get(object, "within_budget")),
        .excluded_from_slo = json_is_true(json_object_get(object, "counted_apart"))};
    for (const struct measure *measure = measures; measure < measures + MEASURE_COUNT; measure++) {
        int64_t value = read_amount(object, measure->name, measure->divisor);
        memcpy((char *)record + measure->offset, &value, sizeof value);
    }
    return status != NONE && record->start_us != NONE && record->end_us >= record->start_us;
}

/* Cuts off what precedes the next comma or colon that is outside all strings and brackets, or the
 * bracket that closes them. It checks nothing: Jansson reads each part. */
static struct span cut_value(struct span *rest) {
    size_t len = 0, depth = 0;
    for (bool quoted = false; len < rest->len; len++) {
        char c = rest->at[len];
        bool closes = c == ']' || c == '}';
        if (quoted && c == '\\')
            len++;
        else if (quoted || c == '"')
            quoted ^= c == '"';
        else if (depth == 0 && (closes || c == ',' || c == ':'))
            break;
        else
            depth = depth + (c == '[' || c == '{') - closes;
    }
    struct span value = span_head(*rest, MIN(len, rest->len));
    *rest = span_after(*rest, value.len);
    return span_trim(value);
}

/* What stands between the brackets of "records", or else nothing at the text's end. */
static struct span find_records(struct span text) {
    for (struct span rest = span_trim(text), last = SPAN_NONE; rest.len;) {
        bool is_wanted = *rest.at == ':' && span_is(last, "\"records\"");
        rest = span_after(rest, 1);
        last = cut_value(&rest);
        if (is_wanted && span_starts(last, "[") && last.len > 1)
            return (struct span){last.at + 1, last.len - 2};
    }
    return span_after(text, text.len);
}

static bool refuse_syntax(const char *path, int line, struct error *error) {
    return FAIL(error, "%s:%d: this is not whole JSON in UTF-8, as pacer bench --out writes it",
                path, line);
}

/* One call of saved_read. As JSON values the records would take several times the file's size, so
 * the summary is parsed without them, and they one by one. */
struct reading {
    struct saved *saved;
    const char *path, *group;
    struct span text, records;
    struct error *error;
};

static bool read_summary(struct reading *r) {
    struct buf rest = buf_with_limit(GIB);
    size_t start = (size_t)(r->records.at - r->text.at);
    buf_add(&rest, span_head(r->text, start));
    /* So that an error names the right line. */
    for (int left = source_line_at(r->records, SIZE_MAX); left > 1; left--)
        buf_add_char(&rest, '\n');
    buf_add(&rest, span_after(r->text, start + r->records.len));
    json_error_t problem = {0};
    json_t *summary = r->saved->summary = json_loadb(buf_span(&rest).at, rest.len, 0, &problem);
    buf_free(&rest);
    if (!summary)
        return refuse_syntax(r->path, problem.line, r->error);
    double version = document_number_at(summary, "version");
    if (strcmp(document_text_at(summary, "format"), SUMMARY_FORMAT) != 0 || isnan(version))
        return FAIL(r->error, "%s is not a result of pacer bench", r->path);
    if (version > SUMMARY_VERSION)
        return FAIL(r->error,
                    "%s has format version %.0f, and this pacer reads up to %d; use a newer one",
                    r->path, version, SUMMARY_VERSION);
    if (!json_is_array(json_object_get(summary, "records")))
        return FAIL(r->error, "%s holds no records of calls; save a result with --out", r->path);
    json_object_del(summary, "records");
    return !r->group || json_object_get(json_object_get(summary, "groups"), r->group) ||
           FAIL(r->error, "%s has no group \"%s\"", r->path, r->group);
}

static bool keep_record(struct reading *r, const json_t *record, size_t number) {
    struct bench_result *result = &r->saved->result;
    if (read_amount(record, "step", 1) != read_amount(r->saved->summary, "sweep.shown_step", 1) ||
        (r->group && strcmp(document_text_at(record, "group"), r->group) != 0))
        return true;
    if (!result_reserve(result, result->count + 1))
        return FAIL(r->error, "%s holds more calls than fit", r->path);
    return read_record(record, &result->records[result->count++]) ||
           FAIL(r->error, "%s: record %zu lacks its status, start_ms or end_ms", r->path, number);
}

static bool read_records(struct reading *r) {
    size_t number = 1;
    for (struct span rest = span_trim(r->records); rest.len; number++) {
        bool is_separated = number == 1 || *rest.at == ',';
        rest = span_after(rest, number > 1);
        struct span text = cut_value(&rest);
        json_error_t problem = {.line = 1};
        json_t *record =
            is_separated ? json_loadb(text.at, text.len, JSON_DECODE_ANY, &problem) : NULL;
        if (!record) {
            int line = source_line_at(r->text, (size_t)(text.at - r->text.at));
            return refuse_syntax(r->path, line - 1 + problem.line, r->error);
        }
        bool kept = keep_record(r, record, number);
        json_decref(record);
        if (!kept)
            return false;
    }
    return r->saved->result.count || FAIL(r->error, "%s holds no call to compare", r->path);
}

bool saved_read(struct saved *saved, const char *path, const char *group, struct error *error) {
    *saved = (struct saved){0};
    struct buf bytes = buf_with_limit(GIB);
    bool whole = buf_read_file(&bytes, path, error);
    struct span text = text_skip_bom(buf_span(&bytes));
    struct reading r = {saved, path, group, text, find_records(text), error};
    whole = whole && read_summary(&r) && read_records(&r);
    buf_free(&bytes);
    return whole;
}

void saved_free(struct saved *saved) {
    json_decref(saved->summary);
    result_free(&saved->result);
}
