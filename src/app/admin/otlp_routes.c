/* POST /pacer/otlp/v1/traces: an app's spans, as steps of its runs. */
#include <inttypes.h>

#include "app/admin/routes.h"
#include "app/admin/run_handler.h"
#include "features/telemetry/otlp_intake.h"
#include "services/runs/run_join.h"
#include "services/runs/run_relay.h"
#include "services/runs/run_trace.h"

enum { STEPS_MAX = 8192 }; /* a collector's whole batch, by default */
enum { HTTP_UNSUPPORTED_MEDIA_TYPE = 415 };
#define NOTE_MAX (2 * MIB)

struct otlp_handler {
    struct run_handler caller; /* its link is to the trace of the next step */
    struct otlp_intake intake;
    int refusal_status; /* or 0 for that of the error's code */
    size_t shown;       /* steps that the open runs have been given */
};

static bool answer(struct otlp_handler *o) {
    struct handler *h = &o->caller.handler;
    const char *type = o->intake.is_json ? "application/json" : "application/x-protobuf";
    if (!h->is_refused) {
        handler_format_headers(h, "content-type: %s\r\n", type);
        otlp_intake_add_success(&h->body, &o->intake);
        return false;
    }
    if (h->code == CODE_OVERLOADED || h->code == CODE_RATE_LIMITED)
        handler_format_headers(h, "content-type: %s\r\nretry-after: %" PRId64 "\r\n", type,
                               MAX(h->retry_after_s, 1));
    else
        handler_format_headers(h, "content-type: %s\r\n", type);
    otlp_intake_add_failure(&h->body, &o->intake, h->why.message);
    h->status = o->refusal_status ? o->refusal_status : api_error_of(h->code, SPAN("")).status;
    h->is_refused = false;
    return false;
}

/* The steps are stored already, so any that memory or Valkey keeps from this only show later. */
static bool show_to_open_runs(struct handler *h) {
    struct otlp_handler *o = (struct otlp_handler *)h;
    struct run_link *link = &o->caller.link;
    size_t count;
    const struct tenant_step *steps = otlp_intake_steps(&o->intake, &count);
    for (; o->shown < count; o->shown++) {
        const struct tenant_step *next = &steps[o->shown];
        if (!link->run) {
            if (!run_trace_open(link, &h->worker->runs, next->tenant, &next->step.trace, &h->wake))
                break;
            run_link_exchange(link);
        }
        if (run_link_waits(link))
            return true;
        run_trace_add_span(link, &next->step.part, h->config, o->caller.limited_key);
        if (o->shown + 1 < count && tenant_step_compare(next, next + 1) != 0)
            run_link_close(link);
    }
    return answer(o);
}

/* A sender that is refused sends them all again, which does no harm. */
static bool store_steps(struct otlp_handler *o) {
    struct handler *h = &o->caller.handler;
    size_t count;
    const struct tenant_step *steps = otlp_intake_steps(&o->intake, &count);
    if (count > 1 && !run_check_rate(&o->caller, count - 1))
        return false;
    const struct run_host *host = &h->worker->runs;
    bool relays = host->valkey && !h->worker->first_config->cluster.postgres;
    struct buf note = buf_with_limit(NOTE_MAX), message = {0};
    bool is_taken = true;
    for (size_t i = 0; i < count && is_taken; i++) {
        buf_clear(&note);
        run_join_write_note(&note, steps[i].tenant, o->caller.limited_key, &steps[i].step);
        is_taken = !note.failed &&
                   store_add_note(host->store, host->shard, NOTE_RUN_PART, buf_span(&note));
        if (is_taken && relays)
            run_relay_add(host, &message, buf_span(&note));
    }
    run_relay_flush(host, &message);
    buf_free(&note);
    return is_taken ||
           handler_refuse(h, CODE_OVERLOADED, "The store is behind. Try again shortly.");
}

static bool take_steps(struct handler *h) {
    struct otlp_handler *o = (struct otlp_handler *)h;
    h->step = show_to_open_runs;
    return !h->is_refused && store_steps(o) ? show_to_open_runs(h) : answer(o);
}

static void read_body(struct handler *h) {
    struct otlp_intake *intake = &((struct otlp_handler *)h)->intake;
    struct error error;
    enum intake_result result = otlp_intake_read(intake, h->request->body, &error);
    if (result == INTAKE_MALFORMED)
        handler_refuse(h, CODE_INVALID_REQUEST, "The body is no OTLP export request: %s.",
                       error.message);
    else if (result == INTAKE_TOO_LARGE)
        handler_refuse(h, CODE_BODY_TOO_LARGE,
                       "The body unpacks to more than limits.body (%zu bytes). Send smaller "
                       "batches, or raise the limit.",
                       intake->body_limit);
    else if (result == INTAKE_NO_MEMORY)
        handler_out_of_memory(h);
}

static bool read_encoding(struct otlp_handler *o) {
    const struct http_head *head = o->caller.handler.request->head;
    struct span parameters = http_header(head, "content-type");
    struct span type = span_trim(span_cut(&parameters, ';'));
    struct span packing = http_header(head, "content-encoding");
    o->intake.is_json = span_choice(type, "application/x-protobuf|application/protobuf") == NONE;
    o->intake.is_gzip = span_is_nocase(packing, "gzip");
    bool has_known_type = !o->intake.is_json || span_is_nocase(type, "application/json");
    if (has_known_type && (!packing.len || span_choice(packing, "gzip|identity|none") != NONE))
        return true;
    o->refusal_status = HTTP_UNSUPPORTED_MEDIA_TYPE;
    return REFUSE(&o->caller, CODE_INVALID_REQUEST, "%s",
                  has_known_type
                      ? "Content-Encoding must be gzip, or left out."
                      : "Content-Type must be application/x-protobuf or application/json.");
}

static void let_go(struct handler *h) {
    struct otlp_handler *o = (struct otlp_handler *)h;
    run_link_close(&o->caller.link);
    otlp_intake_free(&o->intake);
}

static bool serve(struct handler *h) {
    struct otlp_handler *o = (struct otlp_handler *)h;
    struct run_handler *caller = &o->caller;
    h->on_end = let_go;
    if (!read_encoding(o) || !run_read_caller(caller) || !run_check_rate(caller, 1))
        return answer(o);
    o->intake.tenant = caller->tenant;
    o->intake.spans_name_tenants = !caller->names_tenant;
    o->intake.body_limit = (size_t)h->config->limits.body;
    o->intake.step_limit = caller->is_bound ? RUN_PARTS_AT_ONCE / 2 : STEPS_MAX;
    if (handler_offload(h, read_body, take_steps))
        return true;
    handler_refuse(h, CODE_OVERLOADED, "Too many requests are waiting. Try again shortly.");
    return answer(o);
}

const struct route otlp_routes[] = {
    {"POST", "/pacer/otlp/v1/traces", ACCESS_KEY, serve, .size = sizeof(struct otlp_handler)},
    {0},
};
