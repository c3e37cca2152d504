/* pacer tenants: sets, suspends and deletes a running gateway's tenants. */
#include "app/cli/manage.h"

#define TENANTS_PATH "/pacer/tenants"

struct tenants_command {
    struct manager manager;
    const char *tier;
    bool data_only;
};

static json_t *read_value(const char *text) {
    double number;
    if (span_to_double(span_of(text), &number))
        return number == (double)(json_int_t)MAX(MIN(number, 1e15), -1e15)
                   ? json_integer((json_int_t)number)
                   : json_real(number);
    return *text ? manager_text(text) : json_null();
}

/* The gateway checks the names and the values. */
static void add_limit(json_t *body, const char *word) {
    const char *equals = strchr(word, '='), *prefix = "per_user.";
    if (!equals)
        command_refuse("\"%s\": expected LIMIT=VALUE, such as usd_per_month=50", word);
    json_decref(manager_text(word));
    if (span_starts(span_of(word), prefix)) {
        if (!json_object_get(body, "per_user"))
            json_object_set_new(body, "per_user", json_object());
        body = json_object_get(body, "per_user");
        word += strlen(prefix);
    }
    json_object_setn_new(body, word, (size_t)(equals - word), read_value(equals + 1));
}

static void put(struct manager *m, json_t *body) {
    manager_show(m, manager_ask(m, "PUT", TENANTS_PATH, "", body));
}

static void set(struct manager *m) {
    const char *tier = ((struct tenants_command *)m)->tier;
    json_t *body = json_object();
    if (tier)
        json_object_set_new(body, "tier", *tier ? manager_text(tier) : json_null());
    for (size_t i = 2; i < m->words.count; i++)
        add_limit(body, m->words.items[i]);
    put(m, body);
}

static void suspend(struct manager *m) {
    put(m, json_pack("{sb}", "suspended", true));
}

static void resume(struct manager *m) {
    put(m, json_pack("{sn}", "suspended"));
}

static void list(struct manager *m) {
    manager_list(m, &(struct listing){TENANTS_PATH, "tenants", "after",
                                      .titles = "<name|<tier|<suspended|<limits"});
}

static void show(struct manager *m) {
    manager_show(m, manager_ask(m, "GET", TENANTS_PATH, "", NULL));
}

static void delete_tenant(struct manager *m) {
    const char *suffix = ((struct tenants_command *)m)->data_only ? "/data" : "";
    manager_show(m, manager_ask(m, "DELETE", TENANTS_PATH, suffix, NULL));
}

static void audit(struct manager *m) {
    m->tenant = m->words.items[1];
    manager_list_audit(m, NULL);
}

static const struct manager_action actions[] = {
    {"set", "a NAME, then any LIMIT=VALUE", 1, SIZE_MAX, set},
    {"list", NULL, 0, 0, list},
    {"show", "one NAME", 1, 1, show},
    {"suspend", "one NAME", 1, 1, suspend},
    {"resume", "one NAME", 1, 1, resume},
    {"delete", "one NAME", 1, 1, delete_tenant},
    {"audit", "one NAME or none", 0, 1, audit}};

static const char about[] =
    "Manages the tenants that a running gateway stores, beside those in its file.\n\n"
    "  set NAME [LIMIT=VALUE...]  Its tier, and limits of its own, such as usd_per_month=50 or\n"
    "                             per_user.max_concurrency=unlimited. LIMIT= restores the tier's\n"
    "  list                       All that are stored\n"
    "  show NAME                  Its tier and its limits in force\n"
    "  suspend NAME               Refuses its keys and calls, and holds its jobs\n"
    "  resume NAME                Lifts that\n"
    "  delete NAME                Revokes its keys, and deletes its settings and data for good\n"
    "  audit [NAME]               Who changed what, newest first";

int command_tenants(int argc, char **argv) {
    static struct tenants_command t = {{.command = "tenants", .limit = NONE}, .tier = NULL};
    struct manager *m = &t.manager;
    const struct flag flags[] = {
        {"tier", FLAG_TEXT, &t.tier, "NAME", .help = "set: one of the file's tiers"},
        {"data-only", FLAG_SWITCH, &t.data_only, .help = "delete: keep its keys and settings"},
        MANAGER_FLAGS(m),
    };
    flags_read(argc, argv,
               (struct usage_page){"tenants", "ACTION [NAME] [flags]", about, FLAGS(flags),
                                   .operands = &m->words});
    manager_check_flag(m, "--tier", t.tier, "set");
    manager_check_flag(m, "--data-only", t.data_only, "delete");
    manager_run(m, actions, COUNT(actions));
}
