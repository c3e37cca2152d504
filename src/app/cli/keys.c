/* pacer keys: makes, lists, rotates and revokes a running gateway's stored keys. */
#include "app/cli/manage.h"
#include "lib/base/text.h"

#define KEYS_PATH "/pacer/keys"

struct keys_command {
    struct manager manager;
    struct flag_list workflows;
    const char *expires, *overlap;
    bool admin, approver, manage;
};

static json_t *start_body(const struct keys_command *k) {
    json_t *body = json_object();
    if (k->expires)
        json_object_set_new(body, "expires", manager_text(k->expires));
    return body;
}

/* The key alone goes to stdout, for a script to take. */
static void print_issued(struct manager *m, json_t *key) {
    if (m->format == FORMAT_JSON) {
        manager_show(m, key);
        return;
    }
    struct span id = span_of(json_string_value(json_object_get(key, "id")));
    const char *overlap = json_string_value(json_object_get(key, "overlap_ends_at"));
    command_note("this is the key of %.*s. It is not shown again%s%s", SPAN_ARG(id),
                 overlap ? ", and the old one works until " : "", overlap ? overlap : "");
    text_add_printable(&m->out, span_of(json_string_value(json_object_get(key, "key"))));
    buf_add_char(&m->out, '\n');
    json_decref(key);
}

static void create(struct manager *m) {
    const struct keys_command *k = (struct keys_command *)m;
    json_t *body = start_body(k), *workflows = k->workflows.count ? json_array() : NULL;
    for (size_t i = 0; i < k->workflows.count; i++)
        json_array_append_new(workflows, manager_text(k->workflows.items[i]));
    json_object_update_new(
        body, json_pack("{so so* so* sb sb sb}", "name", manager_text(m->words.items[1]), "tenant",
                        m->tenant ? manager_text(m->tenant) : NULL, "workflows", workflows, "admin",
                        k->admin, "approver", k->approver, "manage", k->manage));
    print_issued(m, manager_ask(m, "POST", KEYS_PATH, NULL, body));
}

static void rotate(struct manager *m) {
    const struct keys_command *k = (struct keys_command *)m;
    json_t *body = start_body(k);
    if (k->overlap)
        json_object_set_new(body, "overlap", manager_text(k->overlap));
    print_issued(m, manager_ask(m, "POST", KEYS_PATH, "/rotate", body));
}

static void list(struct manager *m) {
    manager_list(m, &(struct listing){KEYS_PATH, "keys", "before",
                                      .titles = "<id|<name|<tenant|<workflows|<state|<expires"});
}

static void show(struct manager *m) {
    manager_show(m, manager_ask(m, "GET", KEYS_PATH, "", NULL));
}

static void revoke_key(struct manager *m) {
    manager_show(m, manager_ask(m, "DELETE", KEYS_PATH, "", NULL));
}

static void audit(struct manager *m) {
    manager_list_audit(m, m->words.items[1]);
}

static const struct manager_action actions[] = {
    {"create", "one NAME", 1, 1, create},   {"list", NULL, 0, 0, list},
    {"show", "one ID", 1, 1, show},         {"rotate", "one ID", 1, 1, rotate},
    {"revoke", "one ID", 1, 1, revoke_key}, {"audit", "one ID or none", 0, 1, audit}};

static const char about[] =
    "Manages the keys that a running gateway stores, beside those in its file.\n\n"
    "  create NAME     Prints a new key, once\n"
    "  list            Those that are not revoked, newest first\n"
    "  show ID         One key's rights\n"
    "  rotate ID       Prints its new secret. The old one works for --overlap\n"
    "  revoke ID       Ends it at once\n"
    "  audit [ID]      Who changed what, newest first";

int command_keys(int argc, char **argv) {
    static struct keys_command k = {{.command = "keys", .limit = NONE}, .expires = NULL};
    struct manager *m = &k.manager;
    const struct flag flags[] = {
        {"tenant", FLAG_TEXT, &m->tenant, "NAME", .help = "create, list, audit: the tenant"},
        {"workflow", FLAG_LIST, &k.workflows, "NAME",
         .help = "create: one that it may call, or * for all; may be repeated"},
        {"expires", FLAG_TEXT, &k.expires, "WHEN",
         .help = "create, rotate: such as 90d, 2030-01-31 or never"},
        {"overlap", FLAG_TEXT, &k.overlap, "DURATION", .help = "rotate: default 24h"},
        {"admin", FLAG_SWITCH, &k.admin, .help = "create: it may read pacer's own state"},
        {"approver", FLAG_SWITCH, &k.approver, .help = "create: it may approve and reject jobs"},
        {"manage", FLAG_SWITCH, &k.manage, .help = "create: it may change keys and tenants"},
        MANAGER_FLAGS(m),
    };
    flags_read(argc, argv,
               (struct usage_page){"keys", "ACTION [NAME|ID] [flags]", about, FLAGS(flags),
                                   .operands = &m->words});
    manager_check_flag(m, "--tenant", m->tenant, "create|list|audit");
    manager_check_flag(m, "--workflow", k.workflows.count, "create");
    manager_check_flag(m, "--expires", k.expires, "create|rotate");
    manager_check_flag(m, "--overlap", k.overlap, "rotate");
    manager_check_flag(m, "a role", k.admin || k.approver || k.manage, "create");
    manager_run(m, actions, COUNT(actions));
}
