#include "bench/saved.h"

#include <errno.h>
#include <math.h>

#include "bench/document.h"
#include "bench/summary.h"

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
        {"counted_apart", json_boolean(r->counted_apart)},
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
        .start_us = read_amount(object, "start_ms", 1e3),
        .end_us = read_amount(object, "end_ms", 1e3),
        .cost_usd = document_number_at(object, "cost_usd"),
        .status = status == NONE ? CALL_ERROR : (enum call_status)status,
        .correct = json_is_boolean(correct) ? json_is_true(correct) : NONE,
        .within_budget = json_is_true(json_object_get(object, "within_budget")),
        .counted_apart = json_is_true(json_object_get(object, "counted_apart"))};
    for (const struct measure *measure = measures; measure < measures + MEASURE_COUNT; measure++) {
        int64_t value = read_amount(object, measure->name, measure->divisor);
        memcpy((char *)record + measure->offset, &value, sizeof value);
    }
    return status != NONE && record->start_us != NONE && record->end_us >= record->start_us;
}

static bool read_records(struct saved *saved, const char *path, const char *group,
                         struct error *error) {
    const json_t *records = json_object_get(saved->summary, "records");
    if (!json_is_array(records))
        return FAIL(error, "%s holds no records of calls; save a result with --out", path);
    if (group && !json_object_get(json_object_get(saved->summary, "groups"), group))
        return FAIL(error, "%s has no group \"%s\"", path, group);
    struct bench_result *result = &saved->result;
    int64_t step = read_amount(saved->summary, "sweep.shown_step", 1);
    for (size_t i = 0; i < json_array_size(records); i++) {
        const json_t *record = json_array_get(records, i);
        if (read_amount(record, "step", 1) != step ||
            (group && strcmp(document_text_at(record, "group"), group) != 0))
            continue;
        if (!result_reserve(result, result->count + 1))
            return FAIL(error, "%s holds more calls than fit", path);
        if (!read_record(record, &result->records[result->count++]))
            return FAIL(error, "%s: record %zu lacks its status, start_ms or end_ms", path, i + 1);
    }
    json_object_del(saved->summary, "records");
    return result->count || FAIL(error, "%s holds no call to compare", path);
}

static bool parse(struct saved *saved, const char *path, struct error *error) {
    struct buf bytes = buf_with_limit(GIB);
    bool was_read = buf_add_file(&bytes, path);
    int why = errno;
    struct span text = buf_span(&bytes);
    text = span_after(text, span_starts(text, "\xEF\xBB\xBF") ? 3 : 0);
    json_error_t problem = {0};
    saved->summary = was_read ? json_loadb(text.at, text.len, 0, &problem) : NULL;
    buf_free(&bytes);
    if (!was_read)
        return FAIL(error, "cannot read %s: %s", path, strerror(why));
    return saved->summary ||
           FAIL(error, "%s:%d: this is not whole JSON in UTF-8, as pacer bench --out writes it",
                path, problem.line);
}

bool saved_read(struct saved *saved, const char *path, const char *group, struct error *error) {
    *saved = (struct saved){0};
    if (!parse(saved, path, error))
        return false;
    double version = document_number_at(saved->summary, "version");
    if (strcmp(document_text_at(saved->summary, "format"), SUMMARY_FORMAT) != 0 || isnan(version))
        return FAIL(error, "%s is not a result of pacer bench", path);
    if (version > SUMMARY_VERSION)
        return FAIL(error,
                    "%s has format version %.0f, and this pacer reads up to %d; use a newer "
                    "one",
                    path, version, SUMMARY_VERSION);
    return read_records(saved, path, group, error);
}

void saved_free(struct saved *saved) {
    json_decref(saved->summary);
    result_free(&saved->result);
}
