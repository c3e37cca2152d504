/* Finds a run or a call that is no longer in memory. */
#include <stdio.h>
#include <stdlib.h>

#include "app/admin/run_handler.h"
#include "services/runs/run_rows.h"
#include "services/store/traces.h"

static void put_name(char name[IDENTIFIER_MAX + 1], struct span text) {
    snprintf(name, IDENTIFIER_MAX + 1, "%.*s", SPAN_ARG(text));
}

static bool take_call(void *context, const struct record *record) {
    struct run_search *s = context;
    const struct trace *trace = &record->trace;
    s->is_found = !s->tenant[0] || span_is(trace->tenant, s->tenant);
    put_name(s->workflow, trace->workflow);
    if (s->is_found && trace->in_run) {
        put_name(s->tenant, trace->tenant);
        put_name(s->run, trace->run);
    }
    return false;
}

static bool take_run(void *context, int64_t row, const struct run_summary *run) {
    struct run_search *s = context;
    (void)run;
    runs_load(s->db, row, &s->log);
    s->is_found = s->log.count > 0;
    return false;
}

static void work(struct offload_task *offload) {
    struct run_search *s = CONTAINER_OF(offload, struct run_search, offload);
    struct location location = location_of(s->config);
    struct database db;
    s->db = &db;
    bool is_open = database_open(&db, &location, &traces_layout, DATABASE_READ);
    if (is_open && s->call_id == NONE)
        runs_find(&db, span_of(s->tenant), span_of(s->run), take_run, s);
    else if (is_open)
        traces_fetch(&db, &s->call_id, 1, take_call, s);
    s->has_failed = db.failed;
    s->error = db.error;
    s->db = NULL;
    database_close(&db);
}

static void discard(struct offload_task *offload) {
    struct run_search *s = CONTAINER_OF(offload, struct run_search, offload);
    config_release(s->config);
    run_log_free(&s->log);
    free(s);
}

bool run_search_start(struct run_visit *v, int64_t call_id) {
    offload_release(v->search ? &v->search->offload : NULL);
    struct run_search *s = v->search = calloc(1, sizeof *s);
    if (s) {
        s->offload =
            (struct offload_task){.kind = OFFLOAD_TASK_READS, .work = work, .discard = discard};
        s->config = config_hold(v->worker->first_config);
        s->call_id = call_id;
        /* A request id is unique, and a backend could name any tenant anyway. */
        put_name(s->tenant, call_id == NONE || v->names_tenant ? v->tenant : SPAN_NONE);
        put_name(s->run, v->id);
    }
    return (s && offload_start(&s->offload, v->worker->loop, &v->task)) ||
           RUN_REFUSE(v, CODE_OVERLOADED, "Too many queries are waiting. Try again shortly.");
}
