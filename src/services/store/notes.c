#include "services/store/notes.h"

#include "services/store/amendments.h"
#include "services/store/configurations.h"
#include "services/store/engine_samples.h"

static struct note_handler handlers[NOTE_KIND_COUNT] = {
    [NOTE_FEEDBACK] = {.apply = feedback_apply_note},
    [NOTE_ENGINE_SAMPLE] = {.apply = engine_samples_apply, .tidy = engine_samples_tidy},
    [NOTE_CONFIGURATION] = {.apply = configurations_apply},
};

void notes_register(enum note_kind kind, const struct note_handler *handler) {
    handlers[kind] = *handler;
}

void notes_apply(struct database *db, const struct batch_item *notes, size_t count) {
    for (size_t i = 0; i < count && !db->failed; i++) {
        size_t kind = (unsigned char)notes[i].record.at[0];
        INVARIANT(kind >= NOTE_KIND_COUNT || handlers[kind].apply);
        if (kind < NOTE_KIND_COUNT)
            handlers[kind].apply(db, span_after(notes[i].record, 1));
    }
}

void notes_see_traces(struct database *db, const struct batch_item *traces, size_t count) {
    for (size_t kind = 0; count && kind < NOTE_KIND_COUNT; kind++)
        if (handlers[kind].see_traces)
            handlers[kind].see_traces(db, traces, count);
}

bool notes_tidy(struct database *db, const struct retention *retention, int64_t now_us) {
    for (size_t kind = 0; kind < NOTE_KIND_COUNT && !db->failed; kind++)
        if (handlers[kind].tidy && handlers[kind].tidy(db, retention, now_us))
            return true;
    return false;
}

bool notes_trim(struct database *db, int64_t before_us) {
    for (size_t kind = 0; kind < NOTE_KIND_COUNT; kind++)
        if (handlers[kind].trim && handlers[kind].trim(db, before_us))
            return true;
    return false;
}
