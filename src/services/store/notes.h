/* notes.h: small records other than traces, which go to the database the same way: queued by any
 * thread with store_add_note, and applied once by the writer. On the writer's thread. */
#pragma once
#include "core/config/config.h"
#include "lib/db/database.h"
#include "services/store/batch.h"

/* A note may wait on disk, so kinds and their bytes are a stored form: add at the end only. */
enum note_kind {
    NOTE_RUN_PART,
    NOTE_FEEDBACK,
    NOTE_ENGINE_SAMPLE,
    NOTE_CONFIGURATION,
    NOTE_KIND_COUNT
};

struct note_handler {
    /* Inside the writer's transaction, after that batch's traces. One node's notes come in order.
     * A failed transaction is applied again, so change nothing but the database. */
    void (*apply)(struct database *db, struct span note);
    /* May be NULL. Called at least every few seconds, on every node. Does one short piece of
     * upkeep, in a transaction of its own. False if none was due, and nothing was written. */
    bool (*tidy)(struct database *db, const struct retention *retention, int64_t now_us);
    /* May be NULL. Likewise, when the file is too large: removes some of what is older. */
    bool (*trim)(struct database *db, int64_t before_us);
    /* May be NULL. Inside the writer's transaction, once these traces are stored. */
    void (*see_traces)(struct database *db, const struct batch_item *traces, size_t count);
};

/* For a kind that a service above the store owns. Before any note is applied. */
void notes_register(enum note_kind kind, const struct note_handler *handler);

/* Each item's record is a byte for its kind, then the note. */
void notes_apply(struct database *db, const struct batch_item *notes, size_t count);
void notes_see_traces(struct database *db, const struct batch_item *traces, size_t count);
/* False if no kind had upkeep due. */
bool notes_tidy(struct database *db, const struct retention *retention, int64_t now_us);
bool notes_trim(struct database *db, int64_t before_us);
