/* key_rows.h: the tables of keys and tenants, and the audit log. On the connection's thread; writes
 * go inside the caller's transaction, and failures are left in the database.
 *
 * Each change adds an entry to the log, and gives its number to the rows that it touches. So a node
 * catches up by reading the rows with a higher number than it has seen. What is revoked or removed
 * keeps its row for as long as the log keeps that entry. Times are Unix microseconds, or 0. */
#pragma once
#include "lib/base/digest.h"
#include "lib/db/database.h"

extern const struct layout keys_layout;

/* Stored on disk. */
enum key_role { ROLE_ADMIN = 1, ROLE_APPROVER = 2, ROLE_MANAGE = 4 };

#define KEY_PREFIX "sk-pacer-"
enum { KEY_DIGITS = 48 }; /* which follow it */
#define ALL_WORKFLOWS "*"

/* Borrows its text, which is empty where it is not set. */
struct key_row {
    struct span id, name, tenant;
    struct span workflows; /* names with line breaks between them, or ALL_WORKFLOWS */
    int64_t roles;
    struct digest digest, previous; /* of the key, and of the one before the last rotation */
    int64_t previous_until_us, created_us, expires_us, revoked_us;
};

/* The end of the log. Its time tells it from the same number in a log that was restored. */
struct audit_mark {
    int64_t number, time_us;
};

static inline bool audit_marks_equal(struct audit_mark a, struct audit_mark b) {
    return a.number == b.number && a.time_us == b.time_us;
}

struct audit_entry {
    struct audit_mark mark;
    struct span actor, actor_id; /* the key that made the change */
    struct span action, key, tenant, details;
};

/* Zero while the log is empty. */
struct audit_mark audit_end(struct database *db);
/* The number after which a reader at `mark` lacks rows: its own, or NONE if the log lacks it. */
int64_t audit_resume_after(struct database *db, struct audit_mark mark);
/* Sets the entry's mark. */
void audit_add(struct database *db, struct audit_entry *entry);
/* How many entries about the tenant are later than that time, up to `most`. */
int64_t audit_count_since(struct database *db, struct span tenant, int64_t since_us, int64_t most);
/* Newest first, below that number. `key` and `tenant` are absent for any. */
struct statement *audit_query(struct database *db, struct span key, struct span tenant,
                              int64_t before, int64_t limit);
bool audit_step(struct statement *rows, struct audit_entry *entry);
/* Now and then, as the log grows from one number to the other, removes its oldest entries. */
void audit_trim(struct database *db, int64_t from, int64_t to);

/* Also lists its tenant, if that is new. */
void key_put(struct database *db, const struct key_row *key, struct audit_mark change);
int64_t keys_revoke_all(struct database *db, struct span tenant, struct audit_mark change);
/* These give statements whose rows key_step reads, and which the caller frees. */
struct statement *key_query(struct database *db, struct span id);
struct statement *keys_query_changed(struct database *db, int64_t after);
/* Those that are not revoked, newest first. `tenant` and `before` may be absent. */
struct statement *keys_query_list(struct database *db, struct span tenant, struct span before,
                                  int64_t limit);
bool key_step(struct database *db, struct statement *rows, struct key_row *key);

/* Empty settings remove it. */
void tenant_put(struct database *db, struct span name, struct span settings,
                struct audit_mark change);
/* In these the columns are the name and the settings. */
struct statement *tenant_query(struct database *db, struct span name);
struct statement *tenants_query_changed(struct database *db, int64_t after);
struct statement *tenants_query_list(struct database *db, struct span after, int64_t limit);
