#include "lib/db/bulk.h"

#include "lib/base/buf.h"

#define FLUSH_AT_BYTES (4 * MIB)
#define COPIES_MAX (2 * GIB) /* one row of any size that a database can hold */

void bulk_start(struct bulk *bulk, struct database *db, const char *before, const char *after) {
    bulk->db = db;
    bulk->before = before;
    bulk->after = after;
    bulk->changed = 0;
    bulk->columns = bulk->count = bulk->bytes = 0;
    bulk->copies = arena_with_limit(COPIES_MAX);
}

void bulk_add(struct bulk *bulk, const struct value *values, size_t count) {
    INVARIANT(count > 0 && bulk->count + count <= BULK_VALUES_MAX);
    bulk->columns = count;
    for (size_t i = 0; i < count; i++) {
        struct value *copy = &bulk->values[bulk->count++];
        *copy = values[i];
        copy->bytes = copy->bytes.len ? arena_copy(&bulk->copies, copy->bytes) : SPAN_NONE;
        bulk->bytes += copy->bytes.len;
    }
    if (bulk->count + count > BULK_VALUES_MAX || bulk->bytes >= FLUSH_AT_BYTES)
        bulk_flush(bulk);
}

int64_t bulk_flush(struct bulk *bulk) {
    if (bulk->count == 0)
        return bulk->changed;
    struct buf sql = buf_with_limit(16 * KIB);
    buf_printf(&sql, "%s VALUES (?", bulk->before);
    for (size_t i = 1; i < bulk->count; i++)
        buf_add_text(&sql, i % bulk->columns ? ",?" : "),(?");
    buf_printf(&sql, ") %s", bulk->after);
    if (!*buf_text(&sql) || sql.failed || bulk->copies.failed)
        database_fail(bulk->db, DATABASE_NO_MEMORY);
    bulk->changed += database_change(bulk->db, buf_text(&sql), bulk->values, bulk->count);
    buf_free(&sql);
    arena_free(&bulk->copies);
    bulk->copies = arena_with_limit(COPIES_MAX);
    bulk->count = bulk->bytes = 0;
    return bulk->changed;
}
