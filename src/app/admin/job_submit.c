/* Taking a job in: read its items, check its caller as for a call, write it to disk, answer 202. */
#include "app/admin/job_intake.h"
#include "app/admin/routes.h"
#include "call/gateway.h"

/* A larger one is read on another thread. */
#define READ_HERE_BYTES (64 * KIB)

struct submit_handler {
    struct job_intake intake;
    int api; /* of a single call; NONE for a list */
    bool was_read;
    struct manifest manifest;
};

bool request_prefers_async(const struct http_request *request) {
    const struct http_head *head = request->head;
    for (size_t i = 0; i < head->header_count; i++) {
        if (!span_is(head->headers[i].name, "prefer"))
            continue;
        for (struct span rest = head->headers[i].value; rest.len;) {
            struct span preference = span_cut(&rest, ',');
            if (span_is_nocase(span_trim(span_cut(&preference, ';')), "respond-async"))
                return true;
        }
    }
    return false;
}

static void read_items(struct handler *h) {
    struct submit_handler *in = (struct submit_handler *)h;
    const struct http_request *request = h->request;
    const struct config *config = h->config;
    if (in->api == NONE)
        in->was_read = manifest_read(&in->manifest, config, request->body,
                                     http_header(request->head, "x-pacer-workflow"));
    else
        in->was_read =
            manifest_of_call(&in->manifest, config, request->head->target, request->body);
    job_intake_read_identity(&in->intake);
}

static void store(struct job_handler *j, struct job_runner *runner) {
    if (job_intake_store((struct job_intake *)j, runner))
        job_handler_add_job(j, runner->now_us, SPAN_NONE);
}

static bool answer(struct handler *h) {
    struct submit_handler *in = (struct submit_handler *)h;
    h->status = 202;
    handler_format_headers(h, JSON_HEADERS "location: " JOBS_PATH "/%s\r\n%s",
                           in->intake.base.job.id,
                           in->api == NONE ? "" : "preference-applied: respond-async\r\n");
    return false;
}

static bool prepare(struct submit_handler *in, const struct applicant_options *options) {
    struct job *job = &in->intake.base.job;
    in->intake.submission =
        (struct submission){.requests = in->manifest.requests, .count = in->manifest.count};
    job->total = (int64_t)in->manifest.count;
    for (size_t i = 0; i < in->manifest.count; i++)
        job->request_bytes += job_request_bytes(&in->manifest.requests[i]);
    return job_intake_prepare(&in->intake, options, &in->manifest,
                              in->api == NONE ? "jobs" : api_names[in->api]);
}

/* False for a single call that is at fault as any call would be. */
static bool vet(struct submit_handler *in) {
    struct job_handler *j = &in->intake.base;
    bool is_list = in->api == NONE;
    struct applicant_options options;
    struct api_error api_error = {0};
    const struct call *call =
        item_vet(j->handler.worker, j->handler.exchange, is_list ? API_CHAT : (enum api)in->api,
                 is_list ? BLANK_CALL : j->handler.request->body,
                 is_list && in->was_read ? in->manifest.workflow : SPAN_NONE, &options, &api_error);
    if (!call)
        handler_out_of_memory(&j->handler);
    else if (!in->was_read && (is_list || !api_error.status))
        REFUSE(j, in->manifest.code, "%s", in->manifest.why.message);
    else if (api_error.status)
        REFUSE(j, code_named(api_error.code), "%.*s", SPAN_ARG(api_error.message));
    else
        prepare(in, &options);
    item_end_vetting(call);
    return is_list || !api_error.status;
}

static bool after_reading(struct handler *h) {
    struct submit_handler *in = (struct submit_handler *)h;
    if (vet(in))
        return !h->is_refused && !h->body.failed &&
               job_handler_ask(&in->intake.base, store, answer);
    /* It is refused there once more, and leaves its trace. */
    http_exchange_watch(h->exchange, NULL);
    gateway_start_call(h->worker, h->exchange, (enum api)in->api, false);
    h->exchange = NULL;
    return false;
}

static void let_go(struct handler *h) {
    struct submit_handler *in = (struct submit_handler *)h;
    manifest_free(&in->manifest);
    buf_free(&in->intake.head);
}

static bool serve(struct handler *h) {
    struct submit_handler *in = (struct submit_handler *)h;
    in->api = manifest_api_of(h->request->path);
    h->on_end = let_go;
    if (h->request->body.len > READ_HERE_BYTES)
        return handler_offload(h, read_items, after_reading) ||
               handler_refuse(h, CODE_OVERLOADED,
                              "Too many large requests are being read. Try again shortly.");
    read_items(h);
    return after_reading(h);
}

const struct route async_call_route = {.serve = serve, .size = sizeof(struct submit_handler)};

const struct route job_submit_routes[] = {
    {"POST", JOBS_PATH "/?", ACCESS_KEY, serve, .size = sizeof(struct submit_handler)},
    {0},
};
