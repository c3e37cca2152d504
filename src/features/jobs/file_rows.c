#include "features/jobs/file_rows.h"

enum { SWEPT_FILES = 100, SWEPT_PARTS = 8 };

const char *const file_purpose_names[PURPOSE_COUNT] = {"batch", "batch_output"};

#define COLUMNS "id, name, tenant, workflow, audience, purpose, bytes, created_us, expires_us"
#define IS_KEPT " AND expires_us <> 0"
#define TEXT_OF(member) SQL_TEXT(span_of(file->member))

void file_insert(struct database *db, const struct stored_file *file) {
    database_change(db,
                    "INSERT INTO job_files (" COLUMNS ", is_whole)"
                    " VALUES (?1, ?2, ?3, ?4, ?5, ?6, 0, ?7, ?8, 0)",
                    SQL_VALUES(TEXT_OF(id), SQL_BLOB(span_of(file->name)), TEXT_OF(tenant),
                               TEXT_OF(workflow), SQL_INT(file->audience), SQL_INT(file->purpose),
                               SQL_INT(file->created_us), SQL_INT(file->expires_us)));
}

bool file_append(struct database *db, struct span id, struct span content) {
    for (struct span part; (part = span_head(content, FILE_PART_BYTES)).len;) {
        if (!database_change(db,
                             "INSERT INTO job_file_parts (file, start, content)"
                             " SELECT id, bytes, ?2 FROM job_files WHERE id = ?1" IS_KEPT,
                             SQL_VALUES(SQL_TEXT(id), SQL_BLOB(part))))
            return false;
        database_change(db, "UPDATE job_files SET bytes = bytes + ?2 WHERE id = ?1",
                        SQL_VALUES(SQL_TEXT(id), SQL_INT((int64_t)part.len)));
        content = span_after(content, part.len);
    }
    return true;
}

bool file_finish(struct database *db, const struct stored_file *file) {
    return database_change(
        db, "UPDATE job_files SET is_whole = 1, name = ?2, expires_us = ?3 WHERE id = ?1" IS_KEPT,
        SQL_VALUES(TEXT_OF(id), SQL_BLOB(span_of(file->name)), SQL_INT(file->expires_us)));
}

void file_drop(struct database *db, struct span id) {
    database_change(db, "UPDATE job_files SET expires_us = 0 WHERE id = ?1",
                    SQL_VALUES(SQL_TEXT(id)));
}

void file_drop_old(struct database *db, int64_t expired_by_us, int64_t created_by_us) {
    database_change(db, "UPDATE job_files SET expires_us = 0 WHERE expires_us BETWEEN 1 AND ?1",
                    SQL_VALUES(SQL_INT(expired_by_us)));
    database_change(
        db, "UPDATE job_files SET expires_us = 0 WHERE is_whole = 1 AND created_us <= ?1" IS_KEPT,
        SQL_VALUES(SQL_INT(created_by_us)));
}

#define DROPPED "SELECT id FROM job_files WHERE expires_us = 0 ORDER BY id LIMIT ?1"

bool file_sweep_some(struct database *db) {
    return database_change(db,
                           "DELETE FROM job_file_parts WHERE (file, start) IN (SELECT file, start"
                           " FROM job_file_parts WHERE file IN (" DROPPED ") LIMIT ?2)",
                           SQL_VALUES(SQL_INT(SWEPT_FILES), SQL_INT(SWEPT_PARTS))) == SWEPT_PARTS ||
           database_change(db, "DELETE FROM job_files WHERE id IN (" DROPPED ")",
                           SQL_VALUES(SQL_INT(SWEPT_FILES))) == SWEPT_FILES;
}

bool file_step(struct statement *rows, struct stored_file *file) {
    if (!statement_step(rows))
        return false;
    JOB_SET(file->id, statement_bytes(rows, 0));
    JOB_SET(file->name, statement_bytes(rows, 1));
    JOB_SET(file->tenant, statement_bytes(rows, 2));
    JOB_SET(file->workflow, statement_bytes(rows, 3));
    file->audience = statement_int(rows, 4);
    file->purpose = statement_int(rows, 5) == PURPOSE_BATCH ? PURPOSE_BATCH : PURPOSE_BATCH_OUTPUT;
    file->bytes = statement_int(rows, 6);
    file->created_us = statement_int(rows, 7);
    file->expires_us = statement_int(rows, 8);
    return true;
}

bool file_load(struct database *db, struct span id, bool is_whole, struct stored_file *file) {
    struct statement *rows = database_query(
        db, "SELECT " COLUMNS " FROM job_files WHERE id = ?1 AND is_whole = ?2" IS_KEPT,
        SQL_VALUES(SQL_TEXT(id), SQL_INT(is_whole)));
    bool found = file_step(rows, file);
    statement_free(rows);
    return found;
}

bool file_read_part(struct database *db, const struct stored_file *file, int64_t *offset,
                    struct buf *out) {
    if (*offset >= file->bytes)
        return true;
    struct statement *rows =
        database_query(db, "SELECT content FROM job_file_parts WHERE file = ?1 AND start = ?2",
                       SQL_VALUES(TEXT_OF(id), SQL_INT(*offset)));
    struct span part = statement_step(rows) ? statement_bytes(rows, 0) : SPAN_NONE;
    buf_add(out, part);
    *offset += (int64_t)part.len;
    statement_free(rows);
    return part.len > 0;
}

struct statement *file_query_list(struct database *db, struct span tenant, struct span after,
                                  bool oldest_first, int64_t limit) {
    struct statement *rows = database_prepare(
        db,
        "SELECT " COLUMNS " FROM job_files WHERE tenant = ?1 AND id %s ?2 AND is_whole + 0 = 1"
        " ORDER BY id %s LIMIT ?3",
        oldest_first || !after.len ? ">" : "<", oldest_first ? "" : "DESC");
    statement_bind(rows, SQL_VALUES(SQL_TEXT(tenant), SQL_TEXT(after), SQL_INT(limit)));
    return rows;
}

int64_t file_stored_bytes(struct database *db, struct span tenant) {
    struct statement *rows = database_prepare(
        db, "SELECT CAST(coalesce(sum(bytes + %d), 0) AS INTEGER) FROM job_files WHERE %s" IS_KEPT,
        JOB_ROW_BYTES, tenant.at ? "tenant = ?1" : "TRUE");
    statement_bind(rows, &SQL_TEXT(tenant), tenant.at != NULL);
    int64_t total = statement_step(rows) ? statement_int(rows, 0) : 0;
    statement_free(rows);
    return total;
}
