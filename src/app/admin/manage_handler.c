#include "app/admin/manage_handler.h"

#include <stdlib.h>

#include "app/admin/query.h"
#include "lib/base/memory.h"
#include "services/cluster/cluster.h"

enum { LIST_DEFAULT = 100, LIST_MAX = 1000 };
#define JSON_FLAGS (JSON_COMPACT | JSON_REAL_PRECISION(15))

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
    m->limit = LIST_DEFAULT;
    if (!query_expect(h, names, COUNT(names) - !takes_key) ||
        !query_count(h, "limit", 1, LIST_MAX, &m->limit))
        return false;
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
        handler_fail(&m->handler, "pacer cannot reach its keys and tenants now: %s. Try again.",
                     m->command.why);
        m->handler.step = NULL;
    }
    handler_take_back(&m->handler);
}

static bool ask(struct manage_handler *m, bool writes, manage_work *work, handler_step *then) {
    struct handler *h = &m->handler;
    h->arena.failed |= memory_lacked();
    if (!handler_hand_over(h, then))
        return false;
    m->work = work;
    m->command = (struct key_command){do_work, writes, .done.run = come_back};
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
