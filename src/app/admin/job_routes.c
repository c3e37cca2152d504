/* Showing, listing and deciding jobs. */
#include "app/admin/job_handler.h"
#include "app/admin/query.h"
#include "app/admin/routes.h"
#include "call/item.h"
#include "features/jobs/view.h"
#include "lib/base/text.h"

enum { LIST_DEFAULT = 100, LIST_MAX = 1000, WITHHELD_SHOWN = 20 };

static void add_withheld(struct job_handler *j, struct job_runner *runner, struct buf *items) {
    struct statement *rows = job_results_query(&runner->db, &j->job, NONE, true, 256 * KIB);
    struct job_result result;
    for (int i = 0; i < WITHHELD_SHOWN && job_results_step(rows, &result); i++) {
        buf_add_text(items, i ? "," : "");
        view_add_withheld(items, &result);
    }
    statement_free(rows);
}

static void show(struct job_handler *j, struct job_runner *runner) {
    if (!job_handler_find(j, runner))
        return;
    struct buf items = buf_with_limit(j->handler.body.limit);
    if (j->is_approver && j->job.withheld)
        add_withheld(j, runner, &items);
    job_handler_add_job(j, runner->now_us, items.len ? buf_span(&items) : SPAN_NONE);
    j->handler.body.failed |= items.failed;
    buf_free(&items);
}

/* Repeating it changes nothing. */
static void resume(struct job_handler *j, struct job_runner *runner) {
    if (!job_handler_find(j, runner))
        return;
    if (j->handler.key && !j->handler.key->admin) {
        REFUSE(j, CODE_FORBIDDEN, "This route needs a key with admin: true.");
        return;
    }
    bool has_changed = lifecycle_resume(
        runner, span_of(j->handler.key ? j->handler.key->name : NULL),
        !auth_key_with_id(&j->handler.state->auth, span_of(j->job.key), &j->handler.arena),
        &j->job);
    handler_tell_change(&j->handler, has_changed);
    if (job_has_ended(&j->job))
        REFUSE(j, CODE_JOB_CONFLICT, "The job cannot be resumed: its state is %s.",
               job_state_names[j->job.state]);
    else
        job_handler_add_job(j, runner->now_us, SPAN_NONE);
}

static void list(struct job_handler *j, struct job_runner *runner) {
    int64_t wanted = j->filter.limit, shown = 0, read = 0;
    if (j->handler.key && j->handler.key->workflow_count) /* it may not see some of them */
        j->filter.limit = LIST_MAX;
    j->filter.limit++;
    j->filter.ended_after_us = runner->now_us - runner->retention_us;
    struct statement *rows = job_query_list(&runner->db, &j->filter);
    buf_add_text(&j->handler.body, "{\"jobs\":[");
    for (; shown < wanted && read < LIST_MAX && job_step(rows, &j->job); read++) {
        if (!job_handler_may_see(j, &j->job))
            continue;
        buf_add_text(&j->handler.body, shown++ ? "," : "");
        view_add_job(&j->handler.body, &j->job, runner->now_us, &(struct view_extras){0});
    }
    if ((shown == wanted || read == LIST_MAX) && statement_step(rows))
        buf_printf(&j->handler.body, "],\"next\":\"%s\"}", j->job.id);
    else
        buf_add_text(&j->handler.body, "],\"next\":null}");
    statement_free(rows);
}

static bool read_filter(struct job_handler *j) {
    enum { RUN = WORKFLOW + 1, BEFORE, STATE, LIMIT };
    static const char *const names[] = {"tenant", "workflow", "run", "before", "state", "limit"};
    struct span given[COUNT(names)] = {0};
    if (!query_read(&j->handler, names, COUNT(names), true, given))
        return REFUSE(
            j, CODE_INVALID_REQUEST,
            "The query may have state, workflow, tenant, run, limit and before, once each.");
    if (given[TENANT].at && j->handler.key && j->handler.key->tenant &&
        !span_equal(given[TENANT], j->tenant))
        return REFUSE(j, CODE_FORBIDDEN, "This key speaks only for the tenant \"%s\".",
                      j->handler.key->tenant);
    j->tenant = given[TENANT].at ? given[TENANT] : j->tenant;
    struct job_filter *filter = &j->filter;
    *filter = (struct job_filter){j->tenant,
                                  given[WORKFLOW],
                                  given[RUN],
                                  given[BEFORE],
                                  span_index(given[STATE], job_state_names, JOB_STATE_COUNT),
                                  .limit = LIST_DEFAULT};
    if (given[STATE].at && filter->state == NONE)
        return REFUSE(j, CODE_INVALID_REQUEST,
                      "state must be queued, running, paused, awaiting_approval, succeeded, "
                      "failed, cancelled, rejected or expired.");
    return !given[LIMIT].at ||
           (span_to_count(given[LIMIT], &filter->limit) && filter->limit >= 1 &&
            filter->limit <= LIST_MAX) ||
           REFUSE(j, CODE_INVALID_REQUEST, "limit must be from 1 to %d.", LIST_MAX);
}

static void decide(struct job_handler *j, struct job_runner *runner) {
    enum job_state wanted = j->decision.state;
    if (!job_handler_find(j, runner))
        return;
    if (wanted != JOB_CANCELLED && !j->is_approver) {
        REFUSE(j, CODE_FORBIDDEN, "This route needs a key with approver: true.");
        return;
    }
    bool has_ended = lifecycle_decide(runner, &j->decision, &j->job);
    handler_tell_change(&j->handler, has_ended && j->job.state == wanted);
    if (wanted == JOB_CANCELLED || (j->job.state == wanted && j->job.withheld))
        job_handler_add_job(j, runner->now_us, SPAN_NONE);
    else
        REFUSE(j, CODE_JOB_CONFLICT, "The job is not awaiting approval: its state is %s.",
               job_state_names[j->job.state]);
}

static bool read_reason(struct job_handler *j, struct span *reason) {
    struct span body = span_trim(j->handler.request->body);
    if (!body.len)
        return true;
    json_t *json = json_loadb(span_head(body, 16 * KIB).at, MIN(body.len, 16 * KIB), 0, NULL);
    json_t *text = NULL;
    bool good = json && json_unpack(json, "{s?o!}", "reason", &text) == 0 &&
                (!text || json_is_null(text) ||
                 (json_is_string(text) && json_string_length(text) <= JOB_REASON_MAX));
    if (good)
        *reason = arena_copy(&j->handler.arena, span_of(json_string_value(text)));
    json_decref(json);
    return good || REFUSE(j, CODE_INVALID_REQUEST,
                          "The body must be empty, or {\"reason\": TEXT} with at most %d "
                          "bytes of text.",
                          JOB_REASON_MAX);
}

static bool read_decision(struct job_handler *j, struct decision *decision) {
    decision->key = span_of(j->handler.key ? j->handler.key->name : NULL);
    decision->user = http_header(j->handler.request->head, "x-pacer-user");
    if (decision->user.at && !text_is_identifier(decision->user))
        return REFUSE(j, CODE_INVALID_REQUEST, "x-pacer-user must be text of 1 to %d bytes.",
                      IDENTIFIER_MAX);
    return read_reason(j, &decision->reason);
}

static bool serve_list(struct handler *h) {
    struct job_handler *j = (struct job_handler *)h;
    return job_handler_identify(j) && read_filter(j) && job_handler_ask(j, list, NULL);
}

static bool serve_show(struct handler *h) {
    struct job_handler *j = (struct job_handler *)h;
    return job_handler_identify(j) && job_handler_ask(j, show, NULL);
}

static bool serve_resume(struct handler *h) {
    struct job_handler *j = (struct job_handler *)h;
    return job_handler_identify(j) && job_handler_ask(j, resume, NULL);
}

static bool serve_decision(struct handler *h) {
    struct job_handler *j = (struct job_handler *)h;
    j->decision.state = *(const enum job_state *)h->route->variant;
    return job_handler_identify(j) && read_decision(j, &j->decision) &&
           job_handler_ask(j, decide, NULL);
}

#define SERVE(step) ACCESS_KEY, step, .size = sizeof(struct job_handler)
#define DECIDE(state)                                                                              \
    SERVE(serve_decision), .variant = &(const enum job_state) {                                    \
        state                                                                                      \
    }

const struct route job_routes[] = {
    {"GET", JOBS_PATH "/?", SERVE(serve_list)},
    {"GET", JOBS_PATH "/*/?", SERVE(serve_show)},
    {"POST", JOBS_PATH "/*/resume", SERVE(serve_resume)},
    {"POST", JOBS_PATH "/*/cancel", DECIDE(JOB_CANCELLED)},
    {"POST", JOBS_PATH "/*/approve", DECIDE(JOB_SUCCEEDED)},
    {"POST", JOBS_PATH "/*/reject", DECIDE(JOB_REJECTED)},
    {0},
};
