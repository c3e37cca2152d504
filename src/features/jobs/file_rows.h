/* file_rows.h: the files of OpenAI's Files API, each a row and the parts of its content. On the
 * connection's thread. Failures stay in the connection. Times are Unix microseconds. */
#pragma once
#include "features/jobs/rows.h"

/* Of pacer's ids, which so differ from any provider's. */
#define FILE_ID_PREFIX "file-pacer"
#define FILE_PART_BYTES (512 * KIB)
#define FILE_UPLOAD_MAX (200 * MIB)
enum { FILE_ID_SIZE = 39, FILE_NAME_MAX = 255, FILE_LIFE_MIN_S = 3600, FILE_LIFE_MAX_S = 2592000 };

/* Stored on disk. */
enum file_purpose { PURPOSE_BATCH, PURPOSE_BATCH_OUTPUT, PURPOSE_COUNT };
extern const char *const file_purpose_names[PURPOSE_COUNT];

struct stored_file {
    char id[FILE_ID_SIZE], name[FILE_NAME_MAX + 1], tenant[IDENTIFIER_MAX + 1];
    char workflow[IDENTIFIER_MAX + 1]; /* of the batch whose output it is */
    int64_t audience;                  /* of an upload: stands for its key's list of workflows */
    int64_t purpose, bytes, created_us, expires_us;
};

/* No file outlasts retention.jobs. */
static inline int64_t file_end_us(const struct stored_file *file, int64_t retention_us) {
    return MIN(file->expires_us, file->created_us + retention_us);
}

/* It is empty, and cannot be found until file_finish, which also takes its name and expiry. */
void file_insert(struct database *db, const struct stored_file *file);
/* These two are false if the file has been dropped. */
bool file_append(struct database *db, struct span id, struct span content);
bool file_finish(struct database *db, const struct stored_file *file);
/* It can no longer be found. job_sweep_some deletes it. */
void file_drop(struct database *db, struct span id);
void file_drop_old(struct database *db, int64_t expired_by_us, int64_t created_by_us);
/* True if more remain. */
bool file_sweep_some(struct database *db);

bool file_load(struct database *db, struct span id, bool is_whole, struct stored_file *file);
/* Adds the part at `*offset`, and moves that on. False if the file has been deleted. */
bool file_read_part(struct database *db, const struct stored_file *file, int64_t *offset,
                    struct buf *out);
/* A tenant's files that come after an id, which may be absent. The caller frees the statement. */
struct statement *file_query_list(struct database *db, struct span tenant, struct span after,
                                  bool oldest_first, int64_t limit);
bool file_step(struct statement *rows, struct stored_file *file);
/* Of one tenant or, if that is absent, of all. */
int64_t file_stored_bytes(struct database *db, struct span tenant);
