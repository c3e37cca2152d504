#include "app/admin/manage_handler.h"

#include <stdlib.h>

#include "app/admin/query.h"
#include "lib/base/memory.h"
#include "services/cluster/cluster.h"

enum { LIST_DEFAULT = 100, LIST_MAX = 1000 };
#define REQUEST_MAX (64 * KIB)
#define JSON_FLAGS (JSON_COMPACT | JSON_REAL_PRECISION(15))

static void let_go(struct handler *h) {
    json_decref(((struct manage_handler *)h)->body);
}

bool manage_read_body(struct manage_handler *m) {
    struct span text = span_trim(m->handler.request->body);
    if (text.len > REQUEST_MAX)
        return REFUSE(m, CODE_BODY_TOO_LARGE, "The body of this route is at most 64 KiB.");
    json_error_t problem = {0};
    m->handler.on_end = let_go;
    m->body =
        text.len ? json_loadb(text.at, text.len, JSON_REJECT_DUPLICATES, &problem) : json_object();
    if (memory_lacked())
        return handler_out_of_memory(&m->handler);
    if (!m->body)
        return REFUSE(m, CODE_INVALID_REQUEST,
                      "The body is not valid JSON, or has a member twice (line %d, column %d).",
                      problem.line, problem.column);
    return json_is_object(m->body) ||
           REFUSE(m, CODE_INVALID_REQUEST, "The body must be a JSON object.");
}

bool manage_reaches_all_nodes(struct manage_handler *m) {
    const struct cluster *cluster = m->handler.state->commons->cluster;
    return m->handler.worker->first_config->cluster.postgres || !cluster ||
           cluster_node_count(cluster) <= 1 ||
           REFUSE(m, CODE_INVALID_REQUEST,
                  "The other nodes would never hear of this, as Valkey keeps no keys or tenants. "
                  "Set cluster.postgres, or make the change in the configuration.");
}

bool manage_choose_tenant(struct manage_handler *m, struct span tenant) {
    const char *own = m->handler.key ? m->handler.key->tenant : NULL;
    m->tenant = own ? span_of(own) : tenant;
    return !tenant.at || span_equal(tenant, m->tenant) ||
           REFUSE(m, CODE_FORBIDDEN, "This key speaks only for the tenant \"%s\".", own);
}

bool manage_read_list_query(struct manage_handler *m, const char *cursor, bool takes_key) {
    struct handler *h = &m->handler;
    const char *const names[] = {"limit", "tenant", cursor, "key"};
    if (!query_expect(h, names, COUNT(names) - !takes_key))
        return false;
    const char *limit = query_get(h, "limit");
    m->limit = LIST_DEFAULT;
    if (limit && !(span_to_count(span_of(limit), &m->limit) && m->limit && m->limit <= LIST_MAX))
        return REFUSE(m, CODE_INVALID_REQUEST, "limit must be from 1 to %d.", LIST_MAX);
    m->cursor = span_of(query_get(h, cursor));
    m->key = span_of(query_get(h, "key"));
    return manage_choose_tenant(m, span_of(query_get(h, "tenant")));
}

static void do_work(struct key_command *command, struct database *db) {
    struct manage_handler *m = CONTAINER_OF(command, struct manage_handler, command);
    m->work(m, db);
}

static void come_back(struct task *task) {
    struct manage_handler *m = CONTAINER_OF(task, struct manage_handler, command.done);
    if (m->command.failed) {
        m->handler.is_refused = false; /* "no such key" may only be what the failure looked like */
        m->handler.step = NULL;
        REFUSE(m, CODE_OVERLOADED, "pacer cannot reach its keys and tenants now: %s. Try again.",
               m->command.why);
    }
    loop_post(m->handler.worker->loop, &m->handler.back);
}

static bool ask(struct manage_handler *m, bool writes, manage_work *work, handler_step *then) {
    struct handler *h = &m->handler;
    if (h->arena.failed || memory_lacked())
        return handler_out_of_memory(h);
    m->work = work;
    m->command = (struct key_command){do_work, writes, .done.run = come_back};
    h->step = then;
    h->is_away = true;
    keystore_ask(h->admin->keystore, h->worker->loop, &m->command);
    return true;
}

bool manage_ask(struct manage_handler *m, manage_work *work, handler_step *then) {
    return ask(m, true, work, then);
}

bool manage_ask_to_read(struct manage_handler *m, manage_work *work, handler_step *then) {
    return ask(m, false, work, then);
}

struct audit_mark manage_audit(struct manage_handler *m, struct database *db, const char *action,
                               json_t *details) {
    char *text = json_dumps(details, JSON_FLAGS);
    struct audit_entry entry = {.actor = span_of(m->handler.key->name),
                                .actor_id = span_of(m->handler.key->id),
                                .action = span_of(action),
                                .key = m->key,
                                .tenant = m->tenant,
                                .details = span_of(text)};
    if (!text)
        database_fail(db, DATABASE_NO_MEMORY);
    audit_add(db, &entry);
    free(text);
    json_decref(details);
    return entry.mark;
}

void manage_answer(struct manage_handler *m, json_t *page) {
    char *text = json_dumps(page, JSON_FLAGS);
    buf_clear(&m->handler.body);
    buf_add_text(&m->handler.body, text);
    m->handler.body.failed |= !text;
    free(text);
    json_decref(page);
}

void manage_answer_list(struct manage_handler *m, const char *name, json_t *items,
                        const char *cursor) {
    size_t limit = (size_t)m->limit;
    bool has_more = json_array_remove(items, limit) == 0;
    json_t *next = has_more ? json_object_get(json_array_get(items, limit - 1), cursor) : NULL;
    manage_answer(m, json_pack("{sO sO?}", name, items, "next", next));
    json_decref(items);
}

json_t *manage_time(int64_t unix_us) {
    char text[CLOCK_TEXT_SIZE];
    clock_format(unix_us, text);
    return unix_us ? json_string(text) : json_null();
}

json_t *manage_text(struct span text) {
    return text.len ? json_stringn(text.at, text.len) : json_null();
}
