/* registry_rows.h: the registry's table: a small value for each key, until it expires.
 * A key is stored only as a hash under a secret of this layout. A data directory's secret is copied
 * with its rows, so a cluster may have several: it writes under the oldest, and reads under all.
 * On the connection's thread; failures are left in it. Writes need a transaction. */
#pragma once
#include "lib/base/digest.h"
#include "lib/db/database.h"

extern const struct layout registry_layout;

/* Stored: add at the end only. Each has a bound of its own. */
enum registry_kind { REGISTRY_IDEMPOTENCY, REGISTRY_ISSUER, REGISTRY_KIND_COUNT };

struct registry_entry {
    struct digest key, value;
    enum registry_kind kind;
    bool is_found;
    int64_t expires_us;
};

enum { REGISTRY_SECRETS_MAX = 64 };

struct registry_rows {
    struct database db;
    struct digest secrets[REGISTRY_SECRETS_MAX];
    size_t secret_count;
};

/* Reads the secrets, before each piece of work. One that `writes` makes the first. */
void registry_rows_prepare(struct registry_rows *rows, bool writes);
/* Fills in the value of each entry that is stored and has not expired. All are of one kind. */
void registry_rows_find(struct registry_rows *rows, struct registry_entry *entries, size_t count,
                        int64_t now_us);
/* The last value for a key replaces any other. */
void registry_rows_put(struct registry_rows *rows, const struct registry_entry *entries,
                       size_t count);
/* Only if the key still has that value. */
void registry_rows_remove(struct registry_rows *rows, const struct registry_entry *entry);

enum { REGISTRY_TRIMMED_MAX = 2048 };
/* Removes some rows that had expired by `before_us`; while the kind has over about `most`, those
 * that would expire first. Returns how many went, and sets `*was_full`. */
int64_t registry_rows_trim(struct registry_rows *rows, enum registry_kind kind, int64_t before_us,
                           int64_t most, bool *was_full);
