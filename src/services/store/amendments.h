/* amendments.h: changes to what has been stored already: verdicts on calls, and what runs add to
 * the rollups. Inside the writer's transaction; failures are left in the database. Owns the
 * corrections that it has gathered, until amendments_write. */
#pragma once
#include "core/trace/groups.h"
#include "services/store/schema.h"

struct amendments {
    struct database *db;
    struct groups groups;     /* by minute and labels */
    struct aggregate ignored; /* stands in after a failure */
};

struct amendments amendments_start(struct database *db);
/* Where to add what the rollups of that moment and those labels gain. Valid until the next call. */
struct aggregate *amendments_aggregate(struct amendments *a, int64_t time_us,
                                       const struct trace *labels);
/* Makes a call stand for its run in the model view, or no longer. False if it has no trace. */
bool amendments_credit(struct amendments *a, int64_t call_id, bool succeeded, enum verdict verdict);
/* Puts a call that was in no run into one. */
void amendments_join(struct amendments *a, int64_t call_id, struct span run);
void amendments_write(struct amendments *a);

/* A verdict on one call, as a note. The first is for any thread. */
void feedback_write_note(struct buf *note, int64_t call_id, enum verdict verdict);
void feedback_apply_note(struct database *db, struct span note);
