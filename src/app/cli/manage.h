/* manage.h: what `pacer keys` and `pacer tenants` share. They ask a running gateway, so that a
 * change is checked, logged and in force like any other. Main thread. A failure ends the process.
 */
#pragma once
#include <jansson.h>

#include "app/cli/client.h"

struct manager {
    const char *command;
    struct client_settings settings;
    struct client client;
    struct flag_list words;
    const char *tenant; /* or NULL */
    int64_t limit;      /* of a list, or NONE */
    int format;
    struct buf out;
};

/* The flags that both have. */
// clang-format off
#define MANAGER_FLAGS(m)                                                                           \
    CLIENT_FLAGS(&(m)->settings, "A key with manage: true"),                                       \
    {"limit", FLAG_COUNT, &(m)->limit, "N", "list, audit: how many (default: all; 50)", .min = 1}, \
    {"format", FLAG_CHOICE, &(m)->format, "table|json", .help = "Default table"}
// clang-format on

struct manager_action {
    const char *name;
    const char *operands; /* as the help names them; NULL for none */
    size_t least, most;   /* of those */
    void (*run)(struct manager *m);
};

/* Runs the action that the first word names, and ends the process. */
_Noreturn void manager_run(struct manager *m, const struct manager_action *actions, size_t count);
/* Refuses a flag that was given to an action other than these, such as "create|rotate". */
void manager_check_flag(const struct manager *m, const char *flag, bool is_given,
                        const char *actions);
/* Text from the command line, which must be UTF-8. */
json_t *manager_text(const char *text);

/* Asks at `path`, then "/" and the operand if `suffix` is not NULL, then that. Takes the body,
 * which may be NULL. The caller owns the answer. */
json_t *manager_ask(struct manager *m, const char *method, const char *path, const char *suffix,
                    json_t *body);

struct listing {
    const char *path, *items, *cursor; /* the last two are a member's name and a parameter's */
    const char *titles;                /* as for table_new; each is a member of an item */
    const char *key;                   /* or NULL */
};
/* Prints all pages, up to the limit. */
void manager_list(struct manager *m, const struct listing *listing);
/* `key` may be NULL. */
void manager_list_audit(struct manager *m, const char *key);
/* Takes the object. */
void manager_show(struct manager *m, json_t *object);
