/* Showing, listing, deleting and cancelling files and batches. */
#include "app/admin/batch_handler.h"
#include "app/admin/query.h"
#include "app/admin/routes.h"

enum { FILES_MAX = 10000, BATCHES_DEFAULT = 20, BATCHES_MAX = 100, ROWS_AT_ONCE = 200 };

struct list_handler {
    struct job_handler base;
    struct page page;
    const char *purpose; /* NULL for any */
    bool oldest_first;
    char cursor[FILE_ID_SIZE]; /* the last row that was read, or empty */
};

static void show_file(struct job_handler *j, struct job_runner *runner) {
    struct stored_file file;
    if (batch_handler_find_file(j, runner, j->handler.id, &file))
        batch_view_add_file(&j->handler.body, &file, runner->retention_us);
}

static void delete_file(struct job_handler *j, struct job_runner *runner) {
    struct stored_file file;
    if (!batch_handler_find_file(j, runner, j->handler.id, &file))
        return;
    database_begin(&runner->db);
    file_drop(&runner->db, span_of(file.id));
    if (!database_commit(&runner->db))
        return;
    runner->recount_at = 0; /* its room is free at once */
    loop_post(runner->loop, &runner->turn);
    buf_printf(&j->handler.body, "{\"id\":\"%s\",\"object\":\"file\",\"deleted\":true}", file.id);
}

/* A page may need many rows, of which a key may see few, so they are read in several turns. */
static void end_turn(struct list_handler *l, int rows_read) {
    l->base.command.goes_on = rows_read == ROWS_AT_ONCE && !l->page.has_more;
    if (!l->base.command.goes_on)
        page_end(&l->base.handler, &l->page);
}

static void list_files(struct job_handler *j, struct job_runner *runner) {
    struct list_handler *l = (struct list_handler *)j;
    struct statement *rows =
        file_query_list(&runner->db, j->tenant, span_of(l->cursor), l->oldest_first, ROWS_AT_ONCE);
    struct stored_file file;
    int read = 0;
    for (; !l->page.has_more && file_step(rows, &file); read++)
        if (batch_handler_may_see_file(j, runner, &file) &&
            (!l->purpose || strcmp(l->purpose, file_purpose_names[file.purpose]) == 0) &&
            page_take(&j->handler, &l->page, "", file.id))
            batch_view_add_file(&j->handler.body, &file, runner->retention_us);
    statement_free(rows);
    if (read)
        JOB_SET(l->cursor, span_of(file.id));
    end_turn(l, read);
}

static bool serve_file_list(struct handler *h) {
    struct list_handler *l = (struct list_handler *)h;
    l->purpose = query_get(h, "purpose");
    if (!batch_handler_identify(&l->base) || !page_start(h, &l->page, FILES_MAX, FILES_MAX) ||
        !query_either(h, "order", "desc", "asc", &l->oldest_first))
        return false;
    JOB_SET(l->cursor, l->page.after);
    return job_handler_ask(&l->base, list_files, NULL);
}

/* False if it is no id of a batch. */
static bool name_job(struct span batch_id, char id[JOB_ID_SIZE]) {
    struct span digits = span_after(batch_id, strlen(BATCH_ID_PREFIX));
    return span_starts(batch_id, BATCH_ID_PREFIX) && span_is_word(digits, "") &&
           snprintf(id, JOB_ID_SIZE, JOB_ID_PREFIX "%.*s", SPAN_ARG(digits)) < JOB_ID_SIZE;
}

static bool find_batch(struct job_handler *j, struct job_runner *runner) {
    char id[JOB_ID_SIZE];
    return (name_job(j->handler.id, id) && lifecycle_find(runner, span_of(id), &j->job) &&
            j->job.is_batch && job_handler_may_see(j, &j->job)) ||
           REFUSE(j, CODE_NOT_FOUND,
                  "There is no such batch for this tenant, or it is past retention.jobs.");
}

static void show_batch(struct job_handler *j, struct job_runner *runner) {
    if (find_batch(j, runner))
        batch_handler_add_batch(j, runner);
}

static void cancel_batch(struct job_handler *j, struct job_runner *runner) {
    const struct access_key *key = j->handler.key;
    if (!find_batch(j, runner))
        return;
    lifecycle_decide(
        runner, &(struct decision){JOB_CANCELLED, .key = span_of(key ? key->name : NULL)}, &j->job);
    if (j->job.state == JOB_CANCELLED)
        batch_handler_add_batch(j, runner);
    else
        REFUSE(j, CODE_JOB_CONFLICT, "The batch cannot be cancelled, as it has already ended.");
}

static void list_batches(struct job_handler *j, struct job_runner *runner) {
    struct list_handler *l = (struct list_handler *)j;
    struct statement *rows = job_query_list(
        &runner->db,
        &(struct job_filter){j->tenant, .before = span_of(*l->cursor ? l->cursor : NULL),
                             .state = NONE, .ended_after_us = runner->now_us - runner->retention_us,
                             .limit = ROWS_AT_ONCE, .only_batches = true});
    int read = 0;
    for (; !l->page.has_more && job_step(rows, &j->job); read++)
        if (job_handler_may_see(j, &j->job) &&
            page_take(&j->handler, &l->page, BATCH_ID_PREFIX, job_id_digits(&j->job)))
            batch_handler_add_batch(j, runner);
    statement_free(rows);
    JOB_SET(l->cursor, span_of(j->job.id));
    end_turn(l, read);
}

static bool serve_batch_list(struct handler *h) {
    struct list_handler *l = (struct list_handler *)h;
    if (!batch_handler_identify(&l->base) || !page_start(h, &l->page, BATCHES_DEFAULT, BATCHES_MAX))
        return false;
    if (l->page.after.at && !name_job(l->page.after, l->cursor))
        return handler_refuse(h, CODE_INVALID_REQUEST, "after must be the id of a batch.");
    return job_handler_ask(&l->base, list_batches, NULL);
}

static bool serve_one(struct handler *h) {
    struct job_handler *j = (struct job_handler *)h;
    return batch_handler_identify(j) &&
           job_handler_ask(j, *(job_work *const *)h->route->variant, NULL);
}

#define LIST(step) ACCESS_KEY, step, .size = sizeof(struct list_handler)
#define ONE(work)                                                                                  \
    ACCESS_KEY, serve_one, .size = sizeof(struct job_handler), .variant = (job_work *const[]) {    \
        work                                                                                       \
    }

const struct route batch_routes[] = {
    {"GET", FILES_PATH "/?", LIST(serve_file_list)},
    {"GET", FILES_PATH "/*/?", ONE(show_file)},
    {"DELETE", FILES_PATH "/*/?", ONE(delete_file)},
    {"GET", BATCHES_PATH "/?", LIST(serve_batch_list)},
    {"GET", BATCHES_PATH "/*/?", ONE(show_batch)},
    {"POST", BATCHES_PATH "/*/cancel", ONE(cancel_batch)},
    {0},
};
