#include "app/admin/job_handler.h"

#include <stdlib.h>

#include "app/admin/job_routes.h"
#include "call/auth.h"
#include "features/jobs/view.h"
#include "lib/base/text.h"
#include "services/auth/signed_link.h"

enum { LINK_LIFE_S = 24 * 3600 };
#define LINK_KIND "job"

void *visit_new(struct worker *worker, struct http_exchange *exchange, size_t size) {
    struct job_visit *v = calloc(1, size);
    if (!v) {
        respond_error(worker, exchange,
                      api_error_of(CODE_OVERLOADED, SPAN("pacer is out of memory.")));
        return NULL;
    }
    v->worker = worker;
    v->exchange = exchange;
    v->request = http_exchange_request(exchange);
    v->state = state_hold(worker->state);
    v->key = auth_find_key(v->state->config, v->request->head);
    v->out = buf_with_limit(2 * worker->output.limit);
    v->arena = arena_with_limit(64 * KIB);
    return v;
}

void visit_free(struct job_visit *v) {
    buf_free(&v->out);
    arena_free(&v->arena);
    state_release(v->state);
    free(v);
}

bool visit_refuse(struct job_visit *v, enum code code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_vformat(&v->why, format, arguments);
    va_end(arguments);
    v->code = code;
    v->is_refused = true;
    return false;
}

static bool follow_link(struct job_visit *v) {
    char tenant[IDENTIFIER_MAX];
    struct signed_link link = {.kind = LINK_KIND, .id = v->id};
    struct span query = span_after(v->request->query, strlen("token="));
    enum link_check check =
        signed_link_check(commons_secret(v->state->commons), span_cut(&query, '&'),
                          clock_unix_us() / 1000000, &link, tenant);
    if (check != LINK_GOOD)
        return visit_refuse(v, CODE_UNAUTHORIZED,
                            "This link %s. GET the job with a key for a new events_url.",
                            check == LINK_EXPIRED ? "has expired" : "is not valid for this job");
    v->is_link = true;
    v->key = NULL;
    v->tenant = arena_copy(&v->arena, link.tenant);
    return v->tenant.at || visit_refuse(v, CODE_OVERLOADED, "pacer is out of memory.");
}

bool visit_identify(struct job_visit *v) {
    if (job_routes_is_link(v->request))
        return follow_link(v);
    const struct access_key *key = v->key;
    struct span named = http_header(v->request->head, "x-pacer-tenant");
    v->is_approver = !key || key->approver;
    if (named.at && !text_is_identifier(named))
        return visit_refuse(v, CODE_INVALID_REQUEST,
                            "x-pacer-tenant must be text of 1 to %d bytes.", IDENTIFIER_MAX);
    if (key && key->tenant && named.at && !span_is(named, key->tenant))
        return visit_refuse(v, CODE_FORBIDDEN,
                            "This key speaks only for the tenant \"%s\". Leave out x-pacer-tenant.",
                            key->tenant);
    v->tenant = key && key->tenant ? span_of(key->tenant) : named;
    if (!v->tenant.at && key && !key->admin && !key->approver)
        v->tenant = SPAN("default");
    return true;
}

void visit_job_command(struct job_visit *v, void (*work)(struct job_command *, struct job_runner *),
                       void (*done)(struct task *)) {
    v->command.work = work;
    v->command.done.run = done;
    jobs_command(v->worker->jobs, v->worker->loop, &v->command);
}

struct job_visit *visit_of_done(struct task *done) {
    return CONTAINER_OF(done, struct job_visit, command.done);
}

bool visit_may_see(const struct job_visit *v, const struct job *job) {
    size_t count = v->key ? v->key->workflow_count : 0;
    bool may_use_workflow = count == 0;
    for (size_t i = 0; i < count; i++)
        may_use_workflow |= strcmp(v->key->workflows[i]->name, job->workflow) == 0;
    return may_use_workflow && (!v->tenant.at || span_is(v->tenant, job->tenant));
}

bool visit_find_job(struct job_visit *v, struct job_runner *runner) {
    return (text_is_identifier(v->id) && lifecycle_find(runner, v->id, &v->job) &&
            visit_may_see(v, &v->job)) ||
           visit_refuse(v, CODE_NOT_FOUND,
                        "There is no such job for this tenant, or it is past retention.jobs.");
}

void visit_add_job(struct job_visit *v, int64_t now_us, struct span withheld) {
    struct buf url = buf_with_limit(4 * KIB);
    struct signed_link link = {LINK_KIND, span_of(v->job.id), span_of(v->job.tenant),
                               now_us / 1000000 + LINK_LIFE_S};
    buf_printf(&url, JOBS_PATH "/%s/events?token=", v->job.id);
    signed_link_add_token(&url, commons_secret(v->state->commons), &link);
    view_add_job(&v->out, &v->job, now_us, &(struct view_extras){buf_span(&url), withheld});
    v->out.failed |= url.failed;
    buf_free(&url);
}

bool visit_end_if_refused(struct job_visit *v) {
    if (v->command.failed)
        visit_refuse(v, CODE_OVERLOADED, "pacer cannot serve jobs now: %s. Try again later.",
                     v->command.why.message);
    else if (v->out.failed)
        visit_refuse(v, CODE_OVERLOADED, "pacer is out of memory.");
    if (!v->is_refused)
        return false;
    respond_error(v->worker, v->exchange, api_error_of(v->code, span_of(v->why.message)));
    visit_free(v);
    return true;
}

void visit_answer(struct job_visit *v, int status, struct span headers) {
    if (visit_end_if_refused(v))
        return;
    struct buf *lines = &v->worker->output;
    buf_clear(lines);
    buf_add_text(lines, "content-type: application/json\r\ncache-control: no-store\r\n");
    buf_add(lines, headers);
    respond_whole(v->worker, v->exchange, status, buf_span(lines), buf_span(&v->out));
    visit_free(v);
}
