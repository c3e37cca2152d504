/* run_rows.h: stored runs. On the connection's thread; failures are left in the database.
 * Parts come as notes, from any node and in any order. Upkeep folds the runs that have changed, and
 * adds each to the rollups once, when it has settled. What comes later still corrects the sums. */
#pragma once
#include "core/config/config.h"
#include "core/trace/run_log.h"
#include "services/store/erasure.h"
#include "services/store/notes.h"
#include "services/store/schema.h"

/* run_notes.c. `closes_us` is when the run closes, as far as this node knows. With
 * `latest_only`, a part that is dated in an earlier run of that id is left out. Any thread. */
void runs_write_note(struct buf *note, struct span tenant, struct span id, struct span part,
                     int64_t closes_us, bool latest_only);
void runs_apply_note(struct database *db, struct span note);
enum { RUN_NOTE_TAGS = 16 }; /* such a note has only tags below this */
/* Adds a part that has PART_JOINED to the run of that id which that call is in, or would be. */
enum run_taking runs_add_joined(struct database *db, struct span tenant, struct span id,
                                struct span part, int64_t call_id);
/* NONE if there is none. */
int64_t runs_row_of_call(struct database *db, struct span tenant, struct span id, int64_t call_id);

/* run_erase.c */
eraser runs_erase;

/* run_upkeep.c */
extern const struct note_handler run_notes;

/* Stored. */
enum run_stage {
    RUN_STAGE_BUSY,
    RUN_STAGE_RESTING, /* reports count it as it stands, but the rollups do not have it */
    RUN_STAGE_SETTLED,
};

/* run_read.c. The summary is valid during the call only. False ends the scan. */
typedef bool run_visitor(void *context, int64_t row, const struct run_summary *run);
/* Visits the runs of a stage that ended in `period`, newest first. */
void runs_scan(struct database *db, enum run_stage stage, struct period period, run_visitor *visit,
               void *context);
/* The same for one tenant's, or for all if it is absent. */
void runs_scan_tenant(struct database *db, enum run_stage stage, struct period period,
                      struct span tenant, run_visitor *visit, void *context);
/* The same for at most that many, which are all held at once. */
void runs_scan_last(struct database *db, enum run_stage stage, struct period period, size_t most,
                    run_visitor *visit, void *context);
/* The earliest end among the runs of a stage, or NONE. */
int64_t runs_first_end_us(struct database *db, enum run_stage stage);
/* Visits the latest runs of that id, newest first. `tenant` is absent for any. */
void runs_find(struct database *db, struct span tenant, struct span id, run_visitor *visit,
               void *context);
/* The same for those that began nearest to `at_us`, nearest first; or for NONE the latest. */
void runs_find_near(struct database *db, struct span tenant, struct span id, int64_t at_us,
                    run_visitor *visit, void *context);
/* Visits the runs of that id, of any tenant and stage, that ended in `period`, newest first. */
void runs_scan_named(struct database *db, struct span id, struct period period, run_visitor *visit,
                     void *context);
void runs_fetch(struct database *db, int64_t row, run_visitor *visit, void *context);
/* Also one that has no summary yet. */
bool runs_exist(struct database *db, struct span tenant, struct span id);
/* Visits the runs that may be open, newest first, also those that have no summary yet. Only the id
 * and the tenant are set. */
void runs_scan_open(struct database *db, int64_t now_us, run_visitor *visit, void *context);
/* Fills an empty log. run_log_steps then gives its calls, spans and tools. Free it either way. */
void runs_load(struct database *db, int64_t row, struct run_log *log);
