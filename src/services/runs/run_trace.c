#include "services/runs/run_trace.h"

#include "core/trace/request_id.h"
#include "services/runs/run_join.h"

static bool open_transient(struct run_link *link, const struct run_host *host, struct span tenant,
                           struct span id, struct task *wake) {
    link->is_transient = true;
    return run_link_open(link, host, tenant, id, wake);
}

/* No run's id starts with a NUL. */
bool run_trace_open(struct run_link *link, const struct run_host *host, struct span tenant,
                    const struct trace_id *trace, struct task *wake) {
    char id[1 + sizeof trace->text] = "";
    memcpy(id + 1, trace->text, sizeof trace->text);
    return open_transient(link, host, tenant, (struct span){id, sizeof id}, wake);
}

void run_trace_add_call(const struct run_host *host, struct run *run, const struct run_part *call) {
    struct buf owner = buf_with_limit(RUN_RECORD_MAX);
    run_lock(run);
    struct run_owner settings = run_log_owner(&run->log);
    run_owner_encode(&settings, &owner);
    run_unlock(run);
    struct run_part mark = run_part_new(RUN_PART_MARK);
    mark.id = call->id;
    mark.name = run->id;
    mark.owner = buf_span(&owner);
    struct trace_id trace = trace_id_of(call->trace_id);
    struct run_link link = {0};
    if (!owner.failed && run_trace_open(&link, host, run->tenant, &trace, NULL))
        run_link_add_now(&link, &mark);
    run_link_close(&link);
    buf_free(&owner);
}

static const struct run_entry *find_mark(const struct run_log *log, const struct run_part *span) {
    const struct run_entry *before = NULL, *after = NULL;
    for (size_t i = 0; i < log->count; i++) {
        const struct run_entry *mark = &log->entries[i];
        if (request_id_unix_us(mark->part.id) < span->start_us)
            before = before && before->part.id > mark->part.id ? before : mark;
        else
            after = after && after->part.id < mark->part.id ? after : mark;
    }
    int64_t call =
        run_join_choose(span, before ? before->part.id : NONE, after ? after->part.id : NONE);
    return before && call == before->part.id ? before : call == NONE ? NULL : after;
}

void run_trace_add_span(struct run_link *link, const struct run_part *span,
                        const struct config *config, const struct access_key *key) {
    char id[IDENTIFIER_MAX];
    size_t len = 0;
    run_lock(link->run);
    const struct run_entry *mark = find_mark(&link->run->log, span);
    if (mark && mark->part.name.len && run_key_allows(config, key, mark->workflow))
        memcpy(id, mark->part.name.at, len = MIN(mark->part.name.len, sizeof id));
    run_unlock(link->run);
    struct run_link run = {0};
    if (len && open_transient(&run, link->host, link->run->tenant, (struct span){id, len}, NULL)) {
        run_link_queue(&run, span);
        run_link_exchange(&run);
    }
    run_link_close(&run);
}
