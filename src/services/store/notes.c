#include "services/store/notes.h"

#include "services/runs/run_rows.h"
#include "services/store/amendments.h"
#include "services/store/engine_samples.h"

static const struct note_handler handlers[NOTE_KIND_COUNT] = {
    [NOTE_RUN_PART] = {runs_apply_note, runs_tidy},
    [NOTE_FEEDBACK] = {feedback_apply_note, NULL},

    [NOTE_ENGINE_SAMPLE] = {engine_samples_apply, engine_samples_tidy},
};

void notes_apply(struct database *db, const struct batch_item *notes, size_t count) {
    for (size_t i = 0; i < count && !db->failed; i++) {
        size_t kind = (unsigned char)notes[i].record.at[0];
        if (kind < NOTE_KIND_COUNT)
            handlers[kind].apply(db, span_after(notes[i].record, 1));
    }
}

bool notes_tidy(struct database *db, const struct retention *retention, int64_t now_us) {
    for (size_t kind = 0; kind < NOTE_KIND_COUNT && !db->failed; kind++)
        if (handlers[kind].tidy && handlers[kind].tidy(db, retention, now_us))
            return true;
    return false;
}
