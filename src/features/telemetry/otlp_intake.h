/* otlp_intake.h: one export request from an app, from its bytes to its steps, and OTLP's replies.
 * One thread at a time, and reading is too long a job for a loop. Owns its steps. */
#pragma once
#include "core/trace/app_span.h"
#include "lib/base/arena.h"

struct tenant_step {
    struct span tenant;
    struct app_step step;
};

/* Zeroed, but for the first group. */
struct otlp_intake {
    bool is_json, is_gzip;
    size_t body_limit, step_limit;
    struct span tenant;
    bool spans_name_tenants; /* with pacer.tenant; else that must be `tenant` */

    struct buf steps; /* of struct tenant_step; in the end, those of a trace stand together */
    struct arena texts;
    int64_t rejected;
    const char *problem; /* of the first span that was rejected */
};

enum intake_result { INTAKE_READ, INTAKE_MALFORMED, INTAKE_TOO_LARGE, INTAKE_NO_MEMORY };
enum intake_result otlp_intake_read(struct otlp_intake *intake, struct span body,
                                    struct error *error);
void otlp_intake_free(struct otlp_intake *intake);

static inline const struct tenant_step *otlp_intake_steps(const struct otlp_intake *intake,
                                                          size_t *count) {
    *count = intake->steps.len / sizeof(struct tenant_step);
    return (const struct tenant_step *)(const void *)intake->steps.data;
}
/* 0 for two steps of one trace. */
int tenant_step_compare(const void *a, const void *b);

/* In the request's encoding: an ExportTraceServiceResponse, and a google.rpc.Status. */
void otlp_intake_add_success(struct buf *out, const struct otlp_intake *intake);
void otlp_intake_add_failure(struct buf *out, const struct otlp_intake *intake,
                             const char *message);
