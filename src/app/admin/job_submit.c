/* Taking a job in: read its items, check its caller as for a call, write it to disk, answer 202. */
#include <inttypes.h>

#include "app/admin/job_handler.h"
#include "app/admin/routes.h"
#include "call/gateway.h"
#include "call/item.h"
#include "features/jobs/intake.h"
#include "features/jobs/manifest.h"
#include "lib/base/text.h"

/* A larger one is read on another thread. */
#define READ_HERE_BYTES (64 * KIB)
#define LEAST_DEFAULT_BACKLOG ((int64_t)(64 * MIB))
/* A batch's headers are checked with this, as its bodies are each item's own affair. */
#define BLANK_CALL SPAN("{\"messages\":[]}")

struct submit_handler {
    struct job_handler base;
    int api; /* of a single call; NONE for a batch */
    struct span idempotency_key;
    bool was_read;
    struct manifest manifest;
    struct digest who, what;
    struct buf head;
    struct submission submission;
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
    const struct span content[] = {request->body, request->head->target};
    if (in->api == NONE)
        in->was_read = manifest_read(&in->manifest, config, request->body,
                                     http_header(request->head, "x-pacer-workflow"));
    else
        in->was_read =
            manifest_of_call(&in->manifest, config, request->head->target, request->body);
    if (in->idempotency_key.len && !digest_fields(content, COUNT(content), &in->what))
        h->body.failed = true;
}

static bool is_forwarded(const struct config *config, struct span name) {
    for (size_t i = 0; i < config->upstream_count; i++)
        if (span_index(name, config->upstreams[i].forward_headers,
                       config->upstreams[i].forward_header_count) != NONE)
            return true;
    return false;
}

/* Only what is listed is stored, so a credential cannot slip in under a name not thought of. */
static bool keep_headers(struct submit_handler *in, const struct applicant_options *options) {
    static const char *const kept[] = {"x-pacer-tier",        "x-pacer-user", "x-pacer-role",
                                       "x-pacer-run",         "x-pacer-risk", "x-pacer-difficulty",
                                       "x-pacer-deadline-ms", "x-request-id", "traceparent",
                                       "cache-control",       "user-agent",   "anthropic-version",
                                       "anthropic-beta",      "openai-beta"};
    struct job_handler *j = &in->base;
    const struct http_head *head = j->handler.request->head;
    in->head = buf_with_limit((size_t)j->handler.config->limits.headers + 4 * KIB);
    http_add_header(&in->head, SPAN("x-pacer-workflow"), options->workflow);
    http_add_header(&in->head, SPAN("x-pacer-tenant"), options->tenant);
    for (size_t i = 0; i < head->header_count; i++) {
        struct span name = head->headers[i].name;
        bool forwarded = !span_starts(name, "x-pacer-") && !span_is(name, "idempotency-key") &&
                         is_forwarded(j->handler.config, name);
        if (forwarded && manifest_name_is_secret(name))
            return REFUSE(j, CODE_INVALID_REQUEST,
                          "The header %.*s, which forward_headers names, looks like a "
                          "credential, and a job stores none. Leave it out.",
                          SPAN_ARG(name));
        if (forwarded || span_index(name, kept, COUNT(kept)) != NONE)
            http_add_header(&in->head, name, head->headers[i].value);
    }
    return !in->head.failed || handler_out_of_memory(&j->handler);
}

static bool check_credentials(struct submit_handler *in, const struct budget *budget) {
    const struct model *model =
        budget->model_count ? budget->models[0] : in->manifest.forwarding_model;
    for (size_t i = 0; i < budget->model_count; i++)
        if (!budget->models[i]->upstream->forward_auth)
            return true;
    return !model ||
           handler_refuse(&in->base.handler, CODE_INVALID_REQUEST,
                          "A job stores no credential, so it cannot use the upstream "
                          "\"%s\", which has forward_auth. Give that upstream an api_key.",
                          model->upstream->name);
}

static bool take_identity(struct submit_handler *in, const struct applicant_options *options) {
    struct job_handler *j = &in->base;
    if (!in->idempotency_key.len)
        return true;
    if (!text_is_identifier(in->idempotency_key))
        return REFUSE(j, CODE_INVALID_REQUEST, "Idempotency-Key must be text of at most %d bytes.",
                      IDENTIFIER_MAX);
    struct digest content = in->what;
    const struct span who[] = {in->idempotency_key, options->tenant, span_of(j->job.key),
                               span_of(in->api == NONE ? "jobs" : api_names[in->api])};
    const struct span what[] = {{(const char *)content.bytes, sizeof content.bytes},
                                options->workflow,
                                options->user,
                                options->role};
    return (digest_fields(who, COUNT(who), &in->who) &&
            digest_fields(what, COUNT(what), &in->what)) ||
           handler_out_of_memory(&j->handler);
}

static bool fill_in_job(struct submit_handler *in, const struct applicant_options *options) {
    struct job *job = &in->base.job;
    const struct webhook *webhook = options->budget.job.notify;
    JOB_SET(job->tenant, options->tenant);
    JOB_SET(job->workflow, options->workflow);
    JOB_SET(job->run, options->run);
    JOB_SET(job->key, span_of(options->key ? options->key->name : NULL));
    JOB_SET(job->webhook, span_of(webhook ? webhook->name : NULL));
    job->is_bound = options->key && options->key->tenant;
    job->settings = options->settings;
    job->total = (int64_t)in->manifest.count;
    job->parallel = in->manifest.parallel;
    return check_credentials(in, &options->budget) && keep_headers(in, options) &&
           take_identity(in, options);
}

static void refuse_intake(struct submit_handler *in, enum intake intake) {
    struct job_handler *j = &in->base;
    int64_t backlog = in->submission.backlog_limit, storage = j->handler.config->limits.job_storage;
    switch (intake) {
    case INTAKE_CONFLICT:
        REFUSE(j, CODE_IDEMPOTENCY_CONFLICT,
               "This Idempotency-Key was used for a job with another body, workflow or user. "
               "Use a new key for each new job.");
        break;
    case INTAKE_TENANT_FULL:
        REFUSE(j, CODE_RATE_LIMITED,
               "This tenant has %d unfinished jobs, which is the most. Wait for some to end, "
               "or put many requests in one job.",
               JOBS_UNFINISHED_OF_TENANT_MAX);
        break;
    case INTAKE_FULL:
        REFUSE(j, CODE_OVERLOADED,
               "pacer has %d unfinished jobs, which is the most. Try again later.",
               JOBS_UNFINISHED_MAX);
        break;
    case INTAKE_TOO_LARGE:
        REFUSE(j, CODE_BODY_TOO_LARGE,
               "The job takes %" PRId64 " bytes, over %s (%" PRId64
               "). Split it, or raise the limit.",
               j->job.request_bytes + j->job.kept_bytes,
               backlog < storage / 2 ? "limits.job_backlog" : "half of limits.job_storage",
               MIN(backlog, storage / 2));
        break;
    case INTAKE_BACKLOG_FULL:
        REFUSE(j, CODE_RATE_LIMITED,
               "With this job, the tenant's items that are not done would pass "
               "limits.job_backlog (%" PRId64
               " bytes). Wait for some to end, cancel a job, or raise the limit.",
               backlog);
        break;
    case INTAKE_TENANT_STORAGE_FULL:
    case INTAKE_STORAGE_FULL:
        REFUSE(j, intake == INTAKE_STORAGE_FULL ? CODE_OVERLOADED : CODE_RATE_LIMITED,
               "With this job, %s limits.job_storage (%" PRId64
               " bytes). Wait for old jobs to pass retention.jobs, or raise the limit.",
               intake == INTAKE_STORAGE_FULL
                   ? "all jobs and their results would pass"
                   : "the tenant's jobs and their results would pass half of",
               storage);
        break;
    default:
        REFUSE(j, CODE_OVERLOADED, "pacer cannot take this job now: %s. Try again later.",
               intake == INTAKE_DISK_FULL ? JOBS_DISK_IS_FULL : "its writing was cut short");
    }
}

static void store(struct job_handler *j, struct job_runner *runner) {
    struct submit_handler *in = (struct submit_handler *)j;
    enum intake intake = intake_step(runner, &in->submission, &j->job);
    j->command.goes_on = intake == INTAKE_GOES_ON;
    if (intake == INTAKE_NEW || intake == INTAKE_REPEATED)
        job_handler_add_job(j, runner->now_us, SPAN_NONE);
    else if (!j->command.goes_on)
        refuse_intake(in, intake);
}

static bool answer(struct handler *h) {
    struct submit_handler *in = (struct submit_handler *)h;
    h->status = 202;
    handler_format_headers(h, JSON_HEADERS "location: " JOBS_PATH "/%s\r\n%s", in->base.job.id,
                           in->api == NONE ? "" : "preference-applied: respond-async\r\n");
    return false;
}

static bool submit(struct submit_handler *in) {
    const struct limits *limits = &in->base.handler.config->limits;
    in->submission = (struct submission){.head = buf_span(&in->head),
                                         .requests = in->manifest.requests,
                                         .backlog_limit = limits->job_backlog};
    if (limits->job_backlog == NONE)
        in->submission.backlog_limit = MAX(LEAST_DEFAULT_BACKLOG, 2 * limits->body);
    if (in->idempotency_key.len)
        in->submission.identity = (struct job_identity){{(char *)in->who.bytes, sizeof in->who},
                                                        {(char *)in->what.bytes, sizeof in->what}};
    in->base.command.is_slow = true;
    return job_handler_ask(&in->base, store, answer);
}

/* False for a single call that is at fault as any call would be. */
static bool vet(struct submit_handler *in) {
    struct job_handler *j = &in->base;
    bool is_batch = in->api == NONE;
    struct applicant_options options;
    struct api_error api_error = {0};
    const struct call *call = item_vet(
        j->handler.worker, j->handler.exchange, is_batch ? API_CHAT : (enum api)in->api,
        is_batch ? BLANK_CALL : j->handler.request->body,
        is_batch && in->was_read ? in->manifest.workflow : SPAN_NONE, &options, &api_error);
    if (!call)
        handler_out_of_memory(&j->handler);
    else if (!in->was_read && (is_batch || !api_error.status))
        REFUSE(j, in->manifest.code, "%s", in->manifest.why.message);
    else if (api_error.status)
        REFUSE(j, code_named(api_error.code), "%.*s", SPAN_ARG(api_error.message));
    else
        fill_in_job(in, &options);
    item_end_vetting(call);
    return is_batch || !api_error.status;
}

static bool after_reading(struct handler *h) {
    struct submit_handler *in = (struct submit_handler *)h;
    if (vet(in))
        return !h->is_refused && !h->body.failed && submit(in);
    /* It is refused there once more, and leaves its trace. */
    http_exchange_watch(h->exchange, NULL);
    gateway_start_call(h->worker, h->exchange, (enum api)in->api, false);
    h->exchange = NULL;
    return false;
}

static void let_go(struct handler *h) {
    struct submit_handler *in = (struct submit_handler *)h;
    manifest_free(&in->manifest);
    buf_free(&in->head);
}

static bool serve(struct handler *h) {
    struct submit_handler *in = (struct submit_handler *)h;
    in->api = manifest_api_of(h->request->path);
    in->idempotency_key = http_header(h->request->head, "idempotency-key");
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
