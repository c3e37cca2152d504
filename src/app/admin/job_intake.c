#include "app/admin/job_intake.h"

#include <inttypes.h>

#include "lib/base/text.h"

#define LEAST_DEFAULT_BACKLOG ((int64_t)(64 * MIB))
enum { BATCH_ROUNDS = 500, BATCH_PARALLEL_MAX = 64 };

void job_intake_read_identity(struct job_intake *in) {
    struct handler *h = &in->base.handler;
    const struct span content[] = {h->request->body, h->request->head->target};
    in->idempotency_key = http_header(h->request->head, "idempotency-key");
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
static bool keep_headers(struct job_intake *in, const struct applicant_options *options) {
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

static bool check_credentials(struct job_intake *in, const struct manifest *manifest,
                              const struct budget *budget) {
    const struct model *model =
        budget->model_count ? budget->models[0] : manifest->forwarding_model;
    for (size_t i = 0; i < budget->model_count; i++)
        if (!budget->models[i]->upstream->forward_auth)
            return true;
    return !model ||
           handler_refuse(&in->base.handler, CODE_INVALID_REQUEST,
                          "A job stores no credential, so it cannot use the upstream "
                          "\"%s\", which has forward_auth. Give that upstream an api_key.",
                          model->upstream->name);
}

static bool take_identity(struct job_intake *in, const struct applicant_options *options,
                          const char *route) {
    struct job_handler *j = &in->base;
    if (!in->idempotency_key.len)
        return true;
    if (!text_is_identifier(in->idempotency_key))
        return REFUSE(j, CODE_INVALID_REQUEST, "Idempotency-Key must be text of at most %d bytes.",
                      IDENTIFIER_MAX);
    struct digest content = in->what;
    const struct span who[] = {in->idempotency_key, options->tenant, span_of(j->job.key),
                               span_of(route)};
    const struct span what[] = {{(const char *)content.bytes, sizeof content.bytes},
                                options->workflow,
                                options->user,
                                options->role};
    in->submission.identity = (struct job_identity){{(char *)in->who.bytes, sizeof in->who},
                                                    {(char *)in->what.bytes, sizeof in->what}};
    return (digest_fields(who, COUNT(who), &in->who) &&
            digest_fields(what, COUNT(what), &in->what)) ||
           handler_out_of_memory(&j->handler);
}

/* A script cannot choose for its batch, and a large one must still end within its window. */
static int64_t parallel_of(const struct job_intake *in, const struct manifest *manifest,
                           const struct budget *budget) {
    if (manifest->parallel > 0)
        return manifest->parallel;
    if (budget->job.parallel > 0)
        return budget->job.parallel;
    int64_t needed = in->submission.batch ? in->base.job.total / BATCH_ROUNDS : 0;
    return MIN(MAX(needed, JOB_PARALLEL_DEFAULT), BATCH_PARALLEL_MAX);
}

/* The default leaves batches out, as it is less than one input file. */
static void limit_backlog(struct submission *submission, const struct limits *limits) {
    submission->backlog_has_batches = limits->job_backlog != NONE;
    submission->backlog_limit = limits->job_backlog != NONE ? limits->job_backlog
                                : submission->batch         ? INT64_MAX
                                                    : MAX(LEAST_DEFAULT_BACKLOG, 2 * limits->body);
}

bool job_intake_prepare(struct job_intake *in, const struct applicant_options *options,
                        const struct manifest *manifest, const char *route) {
    struct job *job = &in->base.job;
    const struct webhook *webhook = options->budget.job.notify;
    JOB_SET(job->tenant, options->tenant);
    JOB_SET(job->workflow, options->workflow);
    JOB_SET(job->run, options->run);
    JOB_SET(job->key, span_of(options->key ? options->key->id : NULL));
    JOB_SET(job->webhook, span_of(webhook ? webhook->name : NULL));
    job->is_bound = options->key && options->key->tenant;
    job->settings = options->settings;
    job->parallel = parallel_of(in, manifest, &options->budget);
    limit_backlog(&in->submission, &in->base.handler.config->limits);
    in->base.command.is_slow = true;
    if (!check_credentials(in, manifest, &options->budget) || !keep_headers(in, options))
        return false;
    in->submission.head = buf_span(&in->head);
    return take_identity(in, options, route);
}

void job_intake_refuse_for_room(struct job_handler *j, enum intake intake, const char *what) {
    if (intake == INTAKE_TENANT_STORAGE_FULL || intake == INTAKE_STORAGE_FULL)
        REFUSE(
            j, intake == INTAKE_STORAGE_FULL ? CODE_OVERLOADED : CODE_RATE_LIMITED,
            "With this %s, %s limits.job_storage (%" PRId64
            " bytes). Delete files, wait for old jobs to pass retention.jobs, or raise the limit.",
            what,
            intake == INTAKE_STORAGE_FULL
                ? "all jobs, results and files would pass"
                : "the tenant's jobs, results and files would pass half of",
            j->handler.config->limits.job_storage);
    else
        REFUSE(j, CODE_OVERLOADED, "pacer cannot take this %s now: %s. Try again later.", what,
               intake == INTAKE_DISK_FULL ? JOBS_DISK_IS_FULL : "its writing was cut short");
}

static void refuse_intake(struct job_intake *in, enum intake intake) {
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
    default:
        job_intake_refuse_for_room(j, intake, "job");
    }
}

bool job_intake_store(struct job_intake *in, struct job_runner *runner) {
    enum intake intake = intake_step(runner, &in->submission, &in->base.job);
    bool is_stored = intake == INTAKE_NEW || intake == INTAKE_REPEATED;
    in->base.command.goes_on = intake == INTAKE_GOES_ON;
    if (!is_stored && intake != INTAKE_GOES_ON)
        refuse_intake(in, intake);
    return is_stored;
}
