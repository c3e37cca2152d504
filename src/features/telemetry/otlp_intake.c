#include "features/telemetry/otlp_intake.h"

#include <inttypes.h>
#include <stdlib.h>

#include "features/telemetry/otlp_span.h"
#include "lib/base/clock.h"
#include "lib/base/memory.h"
#include "lib/base/text.h"
#include "lib/json/write.h"
#include "lib/net/http/gunzip.h"

#define PIECE_BYTES (64 * KIB)

/* Returns why it cannot be taken, or NULL. */
static const char *add_step(struct otlp_intake *intake, struct span tenant, struct app_step step) {
    if (tenant.at && !text_is_identifier(tenant))
        return "pacer.tenant must be text of 1 to 256 bytes";
    if (tenant.at && !intake->spans_name_tenants && !span_equal(tenant, intake->tenant))
        return "pacer.tenant names another tenant than the request's";
    if (intake->steps.len == intake->steps.limit)
        return "the request has too many spans of tools and retrievals; send smaller batches";
    struct tenant_step kept = {tenant.at ? arena_copy(&intake->texts, tenant) : intake->tenant,
                               step};
    kept.step.part.name = arena_copy(&intake->texts, step.part.name);
    buf_add(&intake->steps, (struct span){(const char *)&kept, sizeof kept});
    return NULL;
}

static void take_span(void *context, const struct app_span *span) {
    struct otlp_intake *intake = context;
    struct app_step step;
    const char *problem = NULL;
    if (app_span_to_step(span, clock_unix_us(), &step, &problem) == SPAN_IS_STEP)
        problem = add_step(intake, span->attributes[ATTRIBUTE_TENANT], step);
    if (problem && intake->rejected++ == 0)
        intake->problem = problem;
}

/* False if the input is damaged. */
static bool inflate_piece(struct gunzip *gunzip, struct buf *plain, size_t limit) {
    ssize_t count = 1;
    while (count > 0 && plain->len <= limit && buf_reserve(plain, PIECE_BYTES)) {
        count = gunzip_take(gunzip, plain->data + plain->len, PIECE_BYTES);
        plain->len += (size_t)MAX(count, 0);
    }
    return count >= 0;
}

static enum intake_result inflate_all(struct span body, size_t limit, struct buf *plain) {
    struct gunzip *gunzip = gunzip_new();
    bool is_sound = true;
    plain->failed = !gunzip;
    for (; body.len && is_sound && !plain->failed && plain->len <= limit;
         body = span_after(body, PIECE_BYTES)) {
        plain->failed = !gunzip_add(gunzip, span_head(body, PIECE_BYTES));
        is_sound = inflate_piece(gunzip, plain, limit);
    }
    enum intake_result result = plain->failed                         ? INTAKE_NO_MEMORY
                                : plain->len > limit                  ? INTAKE_TOO_LARGE
                                : is_sound && gunzip_is_whole(gunzip) ? INTAKE_READ
                                                                      : INTAKE_MALFORMED;
    gunzip_free(gunzip);
    return result;
}

int tenant_step_compare(const void *a, const void *b) {
    const struct tenant_step *left = a, *right = b;
    int order = strcmp(left->step.trace.text, right->step.trace.text);
    return order ? order : strcmp(left->tenant.at, right->tenant.at);
}

static enum intake_result read_plain(struct otlp_intake *intake, struct span body,
                                     struct error *error) {
    intake->steps = buf_with_limit(intake->step_limit * sizeof(struct tenant_step));
    intake->texts = arena_with_limit(intake->step_limit * KIB);
    bool is_sound = (intake->is_json ? app_spans_read_json
                                     : app_spans_read_protobuf)(body, take_span, intake, error);
    if (intake->steps.failed || intake->texts.failed || memory_lacked())
        return INTAKE_NO_MEMORY;
    if (intake->steps.len)
        qsort(intake->steps.data, intake->steps.len / sizeof(struct tenant_step),
              sizeof(struct tenant_step), tenant_step_compare);
    return is_sound ? INTAKE_READ : INTAKE_MALFORMED;
}

enum intake_result otlp_intake_read(struct otlp_intake *intake, struct span body,
                                    struct error *error) {
    if (!intake->is_gzip)
        return read_plain(intake, body, error);
    struct buf plain = buf_with_limit(intake->body_limit + PIECE_BYTES);
    enum intake_result result = inflate_all(body, intake->body_limit, &plain);
    error_format(error, "it is not valid gzip, or it is cut short");
    if (result == INTAKE_READ)
        result = read_plain(intake, buf_span(&plain), error);
    buf_free(&plain);
    return result;
}

void otlp_intake_free(struct otlp_intake *intake) {
    buf_free(&intake->steps);
    arena_free(&intake->texts);
}

void otlp_intake_add_success(struct buf *out, const struct otlp_intake *intake) {
    if (!intake->rejected) {
        buf_add_text(out, intake->is_json ? "{}" : "");
    } else if (intake->is_json) {
        buf_printf(out, "{\"partialSuccess\":{\"rejectedSpans\":\"%" PRId64 "\",\"errorMessage\":",
                   intake->rejected);
        jwrite_string(out, span_of(intake->problem));
        buf_add_text(out, "}}");
    } else {
        size_t start = proto_open(out, ANSWER_PARTIAL_SUCCESS);
        proto_add_number(out, PARTIAL_REJECTED_SPANS, (uint64_t)intake->rejected);
        otlp_add_string(out, PARTIAL_MESSAGE, span_of(intake->problem));
        wire_close(out, start);
    }
}

void otlp_intake_add_failure(struct buf *out, const struct otlp_intake *intake,
                             const char *message) {
    if (!intake->is_json) {
        otlp_add_string(out, FAILURE_MESSAGE, span_of(message));
        return;
    }
    buf_add_text(out, "{\"message\":");
    jwrite_string(out, span_of(message));
    buf_add_char(out, '}');
}
