/* Taking a job in: read its items, check its caller as for a call, write it to disk, answer 202. */
#include <inttypes.h>

#include "app/admin/job_handler.h"
#include "app/admin/job_routes.h"
#include "call/gateway.h"
#include "call/item.h"
#include "features/jobs/intake.h"
#include "features/jobs/manifest.h"
#include "lib/base/text.h"
#include "lib/net/io/offload.h"

/* A larger one is read on another thread. */
#define READ_HERE_BYTES (64 * KIB)
#define LEAST_DEFAULT_BACKLOG ((int64_t)(64 * MIB))
/* A batch's headers are checked with this, as its bodies are each item's own affair. */
#define BLANK_CALL SPAN("{\"messages\":[]}")

struct intake_visit {
    struct job_visit visit;
    int api; /* of a single call; NONE for a batch */
    struct span idempotency_key;
    struct offload_task offload;
    struct task after_reading;
    bool was_read;
    struct manifest manifest;
    struct digest who, what;
    struct buf head;
    struct submission submission;
};

bool job_routes_is_preferred(const struct http_request *request) {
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

static void read_items(struct offload_task *offload) {
    struct intake_visit *in = CONTAINER_OF(offload, struct intake_visit, offload);
    const struct http_request *request = in->visit.request;
    const struct config *config = in->visit.state->config;
    const struct span content[] = {request->body, request->head->target};
    if (in->api == NONE)
        in->was_read = manifest_read(&in->manifest, config, request->body,
                                     http_header(request->head, "x-pacer-workflow"));
    else
        in->was_read =
            manifest_of_call(&in->manifest, config, request->head->target, request->body);
    if (in->idempotency_key.len && !digest_fields(content, COUNT(content), &in->what))
        in->visit.out.failed = true;
}

static void keep_offload_task(struct offload_task *offload) {
    (void)offload; /* it is part of the visit, which always waits for it */
}

static bool is_forwarded(const struct config *config, struct span name) {
    for (size_t i = 0; i < config->upstream_count; i++)
        if (span_index(name, config->upstreams[i].forward_headers,
                       config->upstreams[i].forward_header_count) != NONE)
            return true;
    return false;
}

/* Only what is listed is stored, so a credential cannot slip in under a name not thought of. */
static bool keep_headers(struct intake_visit *in, const struct applicant_options *options) {
    static const char *const kept[] = {"x-pacer-tier",        "x-pacer-user", "x-pacer-role",
                                       "x-pacer-run",         "x-pacer-risk", "x-pacer-difficulty",
                                       "x-pacer-deadline-ms", "x-request-id", "traceparent",
                                       "cache-control",       "user-agent",   "anthropic-version",
                                       "anthropic-beta",      "openai-beta"};
    struct job_visit *v = &in->visit;
    const struct http_head *head = v->request->head;
    in->head = buf_with_limit((size_t)v->state->config->limits.headers + 4 * KIB);
    http_add_header(&in->head, SPAN("x-pacer-workflow"), options->workflow);
    http_add_header(&in->head, SPAN("x-pacer-tenant"), options->tenant);
    for (size_t i = 0; i < head->header_count; i++) {
        struct span name = head->headers[i].name;
        bool forwarded = !span_starts(name, "x-pacer-") && !span_is(name, "idempotency-key") &&
                         is_forwarded(v->state->config, name);
        if (forwarded && manifest_name_is_secret(name))
            return visit_refuse(v, CODE_INVALID_REQUEST,
                                "The header %.*s, which forward_headers names, looks like a "
                                "credential, and a job stores none. Leave it out.",
                                SPAN_ARG(name));
        if (forwarded || span_index(name, kept, COUNT(kept)) != NONE)
            http_add_header(&in->head, name, head->headers[i].value);
    }
    return !in->head.failed || visit_refuse(v, CODE_OVERLOADED, "pacer is out of memory.");
}

static bool check_credentials(struct intake_visit *in, const struct budget *budget) {
    const struct model *model =
        budget->model_count ? budget->models[0] : in->manifest.forwarding_model;
    for (size_t i = 0; i < budget->model_count; i++)
        if (!budget->models[i]->upstream->forward_auth)
            return true;
    return !model || visit_refuse(&in->visit, CODE_INVALID_REQUEST,
                                  "A job stores no credential, so it cannot use the upstream "
                                  "\"%s\", which has forward_auth. Give that upstream an api_key.",
                                  model->upstream->name);
}

static bool take_identity(struct intake_visit *in, const struct applicant_options *options) {
    struct job_visit *v = &in->visit;
    if (!in->idempotency_key.len)
        return true;
    if (!text_is_identifier(in->idempotency_key))
        return visit_refuse(v, CODE_INVALID_REQUEST,
                            "Idempotency-Key must be text of at most %d bytes.", IDENTIFIER_MAX);
    struct digest content = in->what;
    const struct span who[] = {in->idempotency_key, options->tenant, span_of(v->job.key),
                               span_of(in->api == NONE ? "jobs" : api_names[in->api])};
    const struct span what[] = {{(const char *)content.bytes, sizeof content.bytes},
                                options->workflow,
                                options->user,
                                options->role};
    return (digest_fields(who, COUNT(who), &in->who) &&
            digest_fields(what, COUNT(what), &in->what)) ||
           visit_refuse(v, CODE_OVERLOADED, "pacer is out of memory.");
}

static bool draw_up(struct intake_visit *in, const struct applicant_options *options) {
    struct job *job = &in->visit.job;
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

static void refuse_intake(struct intake_visit *in, enum intake intake) {
    struct job_visit *v = &in->visit;
    int64_t backlog = in->submission.backlog_limit, storage = v->state->config->limits.job_storage;
    switch (intake) {
    case INTAKE_CONFLICT:
        visit_refuse(v, CODE_IDEMPOTENCY_CONFLICT,
                     "This Idempotency-Key was used for a job with another body, workflow or user. "
                     "Use a new key for each new job.");
        break;
    case INTAKE_TENANT_FULL:
        visit_refuse(v, CODE_RATE_LIMITED,
                     "This tenant has %d unfinished jobs, which is the most. Wait for some to end, "
                     "or put many requests in one job.",
                     JOBS_UNFINISHED_OF_TENANT_MAX);
        break;
    case INTAKE_FULL:
        visit_refuse(v, CODE_OVERLOADED,
                     "pacer has %d unfinished jobs, which is the most. Try again later.",
                     JOBS_UNFINISHED_MAX);
        break;
    case INTAKE_TOO_LARGE:
        visit_refuse(v, CODE_BODY_TOO_LARGE,
                     "The job takes %" PRId64 " bytes, over %s (%" PRId64
                     "). Split it, or raise the limit.",
                     v->job.request_bytes + v->job.kept_bytes,
                     backlog < storage / 2 ? "limits.job_backlog" : "half of limits.job_storage",
                     MIN(backlog, storage / 2));
        break;
    case INTAKE_BACKLOG_FULL:
        visit_refuse(v, CODE_RATE_LIMITED,
                     "With this job, the tenant's items that are not done would pass "
                     "limits.job_backlog (%" PRId64
                     " bytes). Wait for some to end, cancel a job, or raise the limit.",
                     backlog);
        break;
    case INTAKE_TENANT_STORAGE_FULL:
    case INTAKE_STORAGE_FULL:
        visit_refuse(v, intake == INTAKE_STORAGE_FULL ? CODE_OVERLOADED : CODE_RATE_LIMITED,
                     "With this job, %s limits.job_storage (%" PRId64
                     " bytes). Wait for old jobs to pass retention.jobs, or raise the limit.",
                     intake == INTAKE_STORAGE_FULL
                         ? "all jobs and their results would pass"
                         : "the tenant's jobs and their results would pass half of",
                     storage);
        break;
    default:
        visit_refuse(v, CODE_OVERLOADED, "pacer cannot take this job now: %s. Try again later.",
                     intake == INTAKE_DISK_FULL ? JOBS_DISK_IS_FULL : "its writing was cut short");
    }
}

static void write_down(struct job_command *command, struct job_runner *runner) {
    struct intake_visit *in = CONTAINER_OF(command, struct intake_visit, visit.command);
    enum intake intake = intake_step(runner, &in->submission, &in->visit.job);
    command->goes_on = intake == INTAKE_GOES_ON;
    if (intake == INTAKE_NEW || intake == INTAKE_REPEATED)
        visit_add_job(&in->visit, runner->now_us, SPAN_NONE);
    else if (!command->goes_on)
        refuse_intake(in, intake);
}

static void let_go(struct intake_visit *in) {
    manifest_free(&in->manifest);
    buf_free(&in->head);
}

static void answer(struct task *done) {
    struct intake_visit *in = CONTAINER_OF(visit_of_done(done), struct intake_visit, visit);
    struct error headers;
    error_format(&headers, "location: " JOBS_PATH "/%s\r\n%s", in->visit.job.id,
                 in->api == NONE ? "" : "preference-applied: respond-async\r\n");
    let_go(in);
    visit_answer(&in->visit, 202, span_of(headers.message));
}

static void hand_in(struct intake_visit *in) {
    const struct limits *limits = &in->visit.state->config->limits;
    in->submission = (struct submission){.head = buf_span(&in->head),
                                         .requests = in->manifest.requests,
                                         .backlog_limit = limits->job_backlog};
    if (limits->job_backlog == NONE)
        in->submission.backlog_limit = MAX(LEAST_DEFAULT_BACKLOG, 2 * limits->body);
    if (in->idempotency_key.len)
        in->submission.identity = (struct job_identity){{(char *)in->who.bytes, sizeof in->who},
                                                        {(char *)in->what.bytes, sizeof in->what}};
    in->visit.command.is_slow = true;
    visit_job_command(&in->visit, write_down, answer);
}

/* False for a single call that is at fault as any call would be. */
static bool vet(struct intake_visit *in) {
    struct job_visit *v = &in->visit;
    bool is_batch = in->api == NONE;
    struct applicant_options options;
    struct api_error api_error = {0};
    struct call *call = item_vet(v->worker, v->exchange, is_batch ? API_CHAT : (enum api)in->api,
                                 is_batch ? BLANK_CALL : v->request->body,
                                 is_batch && in->was_read ? in->manifest.workflow : SPAN_NONE,
                                 &options, &api_error);
    if (!call)
        visit_refuse(v, CODE_OVERLOADED, "pacer is out of memory.");
    else if (!in->was_read && (is_batch || !api_error.status))
        visit_refuse(v, in->manifest.code, "%s", in->manifest.why.message);
    else if (api_error.status)
        visit_refuse(v, code_named(api_error.code), "%.*s", SPAN_ARG(api_error.message));
    else
        draw_up(in, &options);
    item_end_vetting(call);
    return is_batch || !api_error.status;
}

static void after_reading(struct task *task) {
    struct intake_visit *in = CONTAINER_OF(task, struct intake_visit, after_reading);
    struct job_visit *v = &in->visit;
    offload_release(&in->offload);
    if (!vet(in)) {
        /* It is refused there once more, and leaves its trace. */
        gateway_start_call(v->worker, v->exchange, (enum api)in->api, false);
        let_go(in);
        visit_free(v);
    } else if (v->is_refused || v->out.failed) {
        let_go(in);
        visit_end_if_refused(v);
    } else {
        hand_in(in);
    }
}

static void submit(struct worker *worker, struct http_exchange *exchange, int api) {
    struct intake_visit *in = visit_new(worker, exchange, sizeof *in);
    if (!in)
        return;
    const struct http_request *request = in->visit.request;
    in->api = api;
    in->idempotency_key = http_header(request->head, "idempotency-key");
    in->after_reading.run = after_reading;
    in->offload = (struct offload_task){.work = read_items, .discard = keep_offload_task};
    if (request->body.len <= READ_HERE_BYTES) {
        read_items(&in->offload);
        after_reading(&in->after_reading);
    } else if (!offload_start(&in->offload, worker->loop, &in->after_reading)) {
        visit_refuse(&in->visit, CODE_OVERLOADED,
                     "Too many large requests are being read. Try again shortly.");
        visit_end_if_refused(&in->visit);
    }
}

void visit_submit_batch(struct worker *worker, struct http_exchange *exchange) {
    submit(worker, exchange, NONE);
}

void job_routes_submit_call(struct worker *worker, struct http_exchange *exchange, enum api api) {
    submit(worker, exchange, (int)api);
}
