#include "app/admin/job_handler.h"

#include "features/jobs/view.h"
#include "lib/base/text.h"

enum { LINK_LIFE_S = 24 * 3600 };
#define LINK_KIND "job"

static bool follow_link(struct job_handler *j) {
    struct signed_link link = {.kind = LINK_KIND, .id = j->handler.id};
    enum link_check check = handler_check_link(&j->handler, &link);
    j->tenant = link.tenant;
    return check == LINK_GOOD ||
           REFUSE(j, CODE_UNAUTHORIZED,
                  "This link %s. GET the job with a key for a new events_url.",
                  check == LINK_EXPIRED ? "has expired" : "is not valid for this job");
}

bool job_handler_identify(struct job_handler *j) {
    if (j->handler.is_link)
        return follow_link(j);
    const struct access_key *key = j->handler.key;
    struct span named = http_header(j->handler.request->head, "x-pacer-tenant");
    j->is_approver = !key || key->approver;
    if (named.at && !text_is_identifier(named))
        return REFUSE(j, CODE_INVALID_REQUEST, "x-pacer-tenant must be text of 1 to %d bytes.",
                      IDENTIFIER_MAX);
    if (key && key->tenant && named.at && !span_is(named, key->tenant))
        return REFUSE(j, CODE_FORBIDDEN,
                      "This key speaks only for the tenant \"%s\". Leave out x-pacer-tenant.",
                      key->tenant);
    j->tenant = key && key->tenant ? span_of(key->tenant) : named;
    if (!j->tenant.at && key && !key->admin && !key->approver)
        j->tenant = SPAN("default");
    return true;
}

static void do_work(struct job_command *command, struct job_runner *runner) {
    struct job_handler *j = CONTAINER_OF(command, struct job_handler, command);
    j->work(j, runner);
}

static void come_back(struct task *task) {
    struct job_handler *j = CONTAINER_OF(task, struct job_handler, command.done);
    if (j->command.failed)
        handler_fail(&j->handler, "pacer cannot serve jobs now: %s. Try again later.",
                     j->command.why.message);
    handler_take_back(&j->handler);
}

bool job_handler_ask(struct job_handler *j, job_work *work, handler_step *then) {
    struct handler *h = &j->handler;
    if (!handler_hand_over(h, then))
        return false;
    j->work = work;
    j->command.work = do_work;
    j->command.done.run = come_back;
    h->body.limit = 2 * h->worker->output.limit;
    jobs_command(h->worker->jobs, h->worker->loop, &j->command);
    return true;
}

bool job_handler_may_use(const struct job_handler *j, const char *workflow) {
    size_t count = j->handler.key ? j->handler.key->workflow_count : 0;
    bool may_use = count == 0;
    for (size_t i = 0; i < count; i++)
        may_use |= strcmp(j->handler.key->workflows[i]->name, workflow) == 0;
    return may_use;
}

bool job_handler_may_see(const struct job_handler *j, const struct job *job) {
    return job_handler_may_use(j, job->workflow) &&
           (!j->tenant.at || span_is(j->tenant, job->tenant));
}

bool job_handler_find(struct job_handler *j, struct job_runner *runner) {
    return (text_is_identifier(j->handler.id) && lifecycle_find(runner, j->handler.id, &j->job) &&
            job_handler_may_see(j, &j->job)) ||
           REFUSE(j, CODE_NOT_FOUND,
                  "There is no such job for this tenant, or it is past retention.jobs.");
}

void job_handler_add_job(struct job_handler *j, int64_t now_us, struct span withheld) {
    struct buf url = buf_with_limit(4 * KIB);
    struct signed_link link = {LINK_KIND, span_of(j->job.id), span_of(j->job.tenant),
                               now_us / 1000000 + LINK_LIFE_S, j->handler.stored_key};
    buf_printf(&url, JOBS_PATH "/%s/events?token=", j->job.id);
    signed_link_add_token(&url, commons_secret(j->handler.state->commons), &link);
    view_add_job(&j->handler.body, &j->job, now_us,
                 &(struct view_extras){buf_span(&url), withheld});
    j->handler.body.failed |= url.failed;
    buf_free(&url);
}
