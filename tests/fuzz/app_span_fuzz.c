/* Whatever an app sends by OTLP, each step that comes of it can be stored and shown. */
#include "core/trace/app_span.h"
#include "core/trace/run_log.h"
#include "fuzz.h"
#include "lib/base/text.h"

#define NOW_US INT64_C(1800000000000000)

static void take_span(void *log, const struct app_span *span) {
    struct app_step step;
    const char *problem = NULL;
    enum app_span_use use = app_span_to_step(span, NOW_US, &step, &problem);
    CHECK((use == SPAN_IS_INVALID) == (problem != NULL));
    if (use != SPAN_IS_STEP)
        return;
    CHECK(trace_id_of(span_of(step.trace.text)).text[0] && text_is_identifier(step.part.name));
    CHECK(step.part.start_us > 0 && step.part.duration_us >= 0);
    CHECK(run_part_end_us(&step.part) <= NOW_US && step.part.id > RUN_FINISH_ID);
    struct buf bytes = buf_with_limit(RUN_RECORD_MAX);
    run_part_encode(&step.part, &bytes);
    CHECK(!bytes.failed && run_log_append(log, buf_span(&bytes)));
    buf_free(&bytes);
}

static void fuzz(struct span input) {
    bool is_json = take_byte(&input) & 1;
    char *copy = exact_copy(input);
    struct run_log log = {0};
    struct error error = {""};
    bool is_read = (is_json ? app_spans_read_json : app_spans_read_protobuf)(
        (struct span){copy, input.len}, take_span, &log, &error);
    CHECK(is_read || error.message[0]);
    struct run_summary run;
    CHECK(run_log_summarize(&log, NOW_US, &run));
    CHECK(run.time_us[TIME_TOOL] <= run.time_us[TIME_END_TO_END]);
    run_log_free(&log);
    free(copy);
}
