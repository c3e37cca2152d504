#include "core/trace/record.h"

#include <jansson.h>
#include <math.h>

#include "core/trace/form.h"
#include "core/trace/request_id.h"
#include "core/trace/wire.h"
#include "lib/base/random.h"
#include "unit.h"

/* Gives each field a value of its own, so that two that were mixed up would show. */
static void fill(const struct field *fields, size_t count, void *owner, struct random *random) {
    for (const struct field *field = fields; field < fields + count; field++) {
        void *member = (char *)owner + field->offset;
        if (field->type == FIELD_TEXT || field->type == FIELD_WORDS)
            *(struct span *)member = span_of(field->name);
        else if (field->type == FIELD_COUNT || field->type == FIELD_MICROS ||
                 field->type == FIELD_NANOS)
            *(int64_t *)member = (int64_t)(random_next(random) >> (1 + random_below(random, 63)));
        else if (field->type == FIELD_INT || field->type == FIELD_ENUM || field->type == FIELD_BITS)
            *(int *)member = (int)random_below(random, field->names ? field->name_count : 600);
        else if (field->type == FIELD_BOOL)
            *(bool *)member = random_below(random, 2);
        else if (field->type == FIELD_REAL)
            *(double *)member = random_unit(random);
    }
}

static struct buf encode_full(struct random *random, struct buf *json) {
    struct trace trace;
    struct trace_attempt attempts[3];
    struct histogram gaps = {0};
    trace_init(&trace);
    fill(trace_fields, trace_field_count, &trace, random);
    for (size_t i = 0; i < COUNT(attempts); i++)
        fill(attempt_fields, attempt_field_count, &attempts[i], random);
    for (int i = 0; i < 300; i++)
        histogram_add(&gaps, (int64_t)random_below(random, 100000));
    trace.attempts = attempts;
    trace.attempt_count = COUNT(attempts);
    trace.gaps = &gaps;
    struct buf bytes = buf_with_limit(MIB);
    record_encode(&trace, &bytes);
    form_add_trace(json, &trace);
    histogram_free(&gaps);
    return bytes;
}

static void every_field_comes_back(void **state) {
    (void)state;
    struct random random = {1};
    for (int round = 0; round < 100; round++) {
        struct buf before = buf_with_limit(MIB), after = buf_with_limit(MIB);
        struct buf bytes = encode_full(&random, &before);
        wire_add_number(&bytes, 127, 5); /* fields of a later release */
        wire_add_bytes(&bytes, 70000, SPAN("new"));
        struct record record;
        struct histogram gaps = {0};
        assert_true(record_decode(&record, 0, buf_span(&bytes)));
        form_add_trace(&after, &record.trace);
        assert_string_equal(buf_text(&after), buf_text(&before));
        assert_true(histogram_merge_encoded(&gaps, &record.gaps));
        assert_int_equal(gaps.count, 300);
        histogram_free(&gaps);
        buf_free(&before);
        buf_free(&after);
        buf_free(&bytes);
    }
}

/* If this fails, databases that exist can no longer be read. New fields go at the end. */
static void stored_tags_never_change(void **state) {
    (void)state;
    struct span names = SPAN(
        "client_request_id upstream_request_id trace_id metrics_version workflow tenant tier user "
        "role run risk difficulty route stream upstream_stream model served_model upstream status "
        "http_status error_code failed_stage content_sent app_ms receive_ms prepare_ms queue_ms "
        "retry_ms connect_ms model_ms deliver_ms total_ms ttft_ms first_answer_ms model_ttft_ms "
        "generation_ms tpot_ms chunks icl_max_ms gaps client_wait_ms input_tokens cached_tokens "
        "cache_write_tokens cache_write_1h_tokens output_tokens reasoning_tokens usage_estimated "
        "trimmed_tokens cost_usd wasted_usd attempts in_flight queue_depth cache rules degraded "
        "missed within_budget counted_apart error_budget key context_dropped");
    for (unsigned tag = 1; names.len; tag++)
        assert_int_equal(field_named(span_cut(&names, ' '))->tag, tag);
    struct record record;
    assert_true(record_decode(&record, 0,
                              SPAN("\x0b\x02wf\x26\x03\x40\xe8\x07\x65\x08\0\0\0\0\0\0\xe0\x3f")));
    assert_span_equal(record.trace.workflow, "wf");
    assert_int_equal(record.trace.status, CALL_TIMEOUT);
    assert_int_equal(record.trace.total_us, 1000);
    assert_true(record.trace.cost_usd == 0.5);
}

static void json_has_nulls_lists_and_exact_decimals(void **state) {
    (void)state;
    struct trace trace;
    trace_init(&trace);
    trace.id = request_id_floor(INT64_C(1772355600123456));
    trace.workflow = SPAN("\"고객\"\x1b\xff\xc2\x9b");
    trace.rules = SPAN("easy,busy");
    trace.missed = BUDGET_BIT(BUDGET_TTFT) | BUDGET_BIT(BUDGET_TOTAL);
    trace.stage_us[STAGE_QUEUE] = 100;
    trace.stage_us[STAGE_MODEL] = 200;
    trace.total_us = 300;
    trace.tpot_ns = 2500;
    trace.cost_usd = 0.1 + 0.2;
    struct buf out = buf_with_limit(MIB);
    form_add_trace(&out, &trace);
    static const char *const parts[] = {
        "\"time\":\"2026-03-01T09:00:00.123Z\"",
        "\"tenant\":null",
        "\\u001b",
        "\\u009b",
        "\"failed_stage\":null",
        "\"stages\":{\"app_ms\":null,",
        "\"queue_ms\":0.100,",
        "\"deliver_ms\":null},\"total_ms\":0.300,\"ttft_ms\":null",
        "\"tpot_ms\":0.0025,",
        "\"cost_usd\":0.3,\"cost_estimated\":false,\"wasted_usd\":null,",
        "\"attempts\":[]",
        "\"rules\":[\"easy\",\"busy\"],\"degraded\":[]",
        "\"missed\":[\"max_ttft_ms\",\"max_total_ms\"]",
    };
    for (size_t i = 0; i < COUNT(parts); i++)
        assert_contains(buf_text(&out), parts[i]);
    json_t *parsed = json_loads(buf_text(&out), JSON_REJECT_DUPLICATES, NULL);
    assert_non_null(parsed);
    assert_string_equal(json_string_value(json_object_get(parsed, "workflow")),
                        "\"고객\"\x1b\xef\xbf\xbd\xc2\x9b");
    json_decref(parsed);
    buf_free(&out);
}

static void damage_is_refused_or_still_json(void **state) {
    (void)state;
    struct random random = {2};
    struct buf json = buf_with_limit(MIB), bytes = encode_full(&random, &json);
    int refused = 0;
    for (int round = 0; round < 2000; round++) {
        char *byte = &bytes.data[random_below(&random, bytes.len)], was = *byte;
        *byte = (char)random_next(&random);
        struct record record;
        if (record_decode(&record, 0, buf_span(&bytes))) {
            buf_clear(&json);
            form_add_trace(&json, &record.trace);
            json_t *parsed =
                json_loads(buf_text(&json), JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
            assert_non_null(parsed);
            json_decref(parsed);
        } else {
            refused++;
        }
        *byte = was;
    }
    assert_true(refused > 0);
    buf_free(&json);
    buf_free(&bytes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_field_comes_back),
        cmocka_unit_test(stored_tags_never_change),
        cmocka_unit_test(json_has_nulls_lists_and_exact_decimals),
        cmocka_unit_test(damage_is_refused_or_still_json),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
