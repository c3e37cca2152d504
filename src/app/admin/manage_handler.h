/* manage_handler.h: what the routes of keys, tenants and the audit log share. A request is read on
 * its loop, and then does its work on the keystore's thread. */
#pragma once
#include "app/admin/handler.h"
#include "services/auth/keystore.h"

struct manage_handler;
/* Refuses before it writes, if at all: other requests may share its transaction. */
typedef void manage_work(struct manage_handler *m, struct database *db);

struct manage_handler {
    struct handler handler;
    struct key_command command;
    manage_work *work;
    struct span tenant; /* that the request is about; absent for any */
    struct span key;    /* likewise, an id */
    struct span cursor; /* of a list, or absent */
    int64_t limit;
};

/* The rest refuse the request where they return false. */

/* False on one of several nodes that have no database in common. */
MUST_USE bool manage_reaches_all_nodes(struct manage_handler *m);
/* Sets `tenant`, which may be absent. A key that is bound to one can name only that. */
MUST_USE bool manage_choose_tenant(struct manage_handler *m, struct span tenant);
/* Reads `limit`, `tenant`, the cursor under that name, and with `takes_key`, `key`. */
MUST_USE bool manage_read_list_query(struct manage_handler *m, const char *cursor, bool takes_key);
/* For work that may write, and for work that does not. `then` may be NULL. */
bool manage_ask(struct manage_handler *m, manage_work *work, handler_step *then);
bool manage_ask_to_read(struct manage_handler *m, manage_work *work, handler_step *then);

/* These are for the work. The first takes `details`, and logs a change to `key` or `tenant`. */
struct audit_mark manage_audit(struct manage_handler *m, struct database *db, const char *action,
                               json_t *details);
/* Takes the page, and makes it the answer. */
void manage_answer(struct manage_handler *m, json_t *page);
/* Takes a list that has one more than `limit` if there are more. `cursor` names an item's member.
 */
void manage_answer_list(struct manage_handler *m, const char *name, json_t *items,
                        const char *cursor);
/* Null for 0, and for empty text. */
json_t *manage_time(int64_t unix_us);
json_t *manage_text(struct span text);
