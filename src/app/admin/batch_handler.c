#include "app/admin/batch_handler.h"

#include "app/admin/query.h"
#include "lib/base/text.h"
#include "lib/json/write.h"

bool batch_handler_identify(struct job_handler *j) {
    const struct handler *h = &j->handler;
    if (!job_handler_identify(j))
        return false;
    if (!j->tenant.at && !(h->id.len && (!h->key || h->key->admin)))
        j->tenant = SPAN("default");
    return true;
}

int64_t batch_handler_audience(const struct job_handler *j) {
    const struct access_key *key = j->handler.key;
    uint64_t sum = 0;
    for (size_t i = 0; key && i < key->workflow_count; i++) {
        uint64_t hash = span_hash(span_of(key->workflows[i]->name));
        sum += hash * (hash >> 32 | 1); /* or similar names would cancel out */
    }
    return (int64_t)(sum >> 1);
}

bool batch_handler_refuse_expiry(struct job_handler *j, const char *name) {
    return REFUSE(j, CODE_INVALID_REQUEST,
                  "\"%s\" must have the anchor \"created_at\", and seconds from %d to %d.", name,
                  FILE_LIFE_MIN_S, FILE_LIFE_MAX_S);
}

/* An upload has no workflow yet, so a key that is held to some sees only its equals' uploads. */
bool batch_handler_may_see_file(const struct job_handler *j, const struct job_runner *runner,
                                const struct stored_file *file) {
    int64_t audience = batch_handler_audience(j);
    return file_end_us(file, runner->retention_us) > runner->now_us &&
           (!j->tenant.at || span_is(j->tenant, file->tenant)) &&
           (file->purpose == PURPOSE_BATCH ? !audience || audience == file->audience
                                           : job_handler_may_use(j, file->workflow));
}

bool batch_handler_find_file(struct job_handler *j, struct job_runner *runner, struct span id,
                             struct stored_file *file) {
    return (text_is_identifier(id) && file_load(&runner->db, id, true, file) &&
            batch_handler_may_see_file(j, runner, file)) ||
           REFUSE(j, CODE_NOT_FOUND, "There is no such file for this tenant, or it has expired.%s",
                  j->handler.config->passthrough && !span_starts(id, FILE_ID_PREFIX)
                      ? " pacer did not issue this id, and this request does not go to the "
                        "passthrough."
                      : "");
}

bool batch_handler_add_batch(struct job_handler *j, struct job_runner *runner) {
    struct arena arena = arena_with_limit(2 * MIB);
    struct job_batch batch;
    /* The job is read second, so that its counts are never older than the stage. */
    bool found = batch_load(&runner->db, &j->job, &arena, &batch) &&
                 (batch.stage == BATCH_RUNNING || job_has_ended(&j->job) ||
                  job_load(&runner->db, arena_copy(&arena, span_of(j->job.id)), &j->job));
    if (found)
        batch_view_add(&j->handler.body, &j->job, &batch);
    arena_free(&arena);
    return found || REFUSE(j, CODE_OVERLOADED, "A batch was deleted just now. Try again.");
}

bool page_start(struct handler *h, struct page *page, int64_t usual, int64_t most) {
    *page = (struct page){span_of(query_get(h, "after")), .limit = usual};
    buf_add_text(&h->body, "{\"object\":\"list\",\"data\":[");
    return query_count(h, "limit", 1, most, &page->limit) && !h->is_refused;
}

bool page_take(struct handler *h, struct page *page, const char *id_prefix, const char *id) {
    if ((page->has_more = page->count == page->limit))
        return false;
    snprintf(page->last_id, sizeof page->last_id, "%s%s", id_prefix, id);
    if (page->count++)
        buf_add_char(&h->body, ',');
    else
        memcpy(page->first_id, page->last_id, sizeof page->first_id);
    return true;
}

void page_end(struct handler *h, const struct page *page) {
    buf_add_text(&h->body, "],\"first_id\":");
    jwrite_string(&h->body, span_of(page->count ? page->first_id : NULL));
    buf_add_text(&h->body, ",\"last_id\":");
    jwrite_string(&h->body, span_of(page->count ? page->last_id : NULL));
    buf_printf(&h->body, ",\"has_more\":%s}", page->has_more ? "true" : "false");
}
