#include "services/runs/run_turns.h"

/* No run's id starts with a NUL. Returns it locked, or NULL. */
static struct run *hold(const struct run_turns *turns, struct span keys) {
    char id[1 + RUN_KEY_BYTES] = {0};
    memcpy(id + 1, keys.at, RUN_KEY_BYTES);
    struct run *entry =
        runs_hold(turns->runs, turns->tenant, (struct span){id, sizeof id}, turns->most);
    if (!entry)
        return NULL;
    run_lock(entry);
    if (entry->kept_until_us <= clock_unix_us())
        entry->turn = (struct run_turn){.run = NONE};
    return entry;
}

/* One that nobody waits on is the first to go when the table is full. */
static void release(const struct run_turns *turns, struct run *entry) {
    entry->closes_us = entry->turn.waiting ? entry->kept_until_us : 0;
    run_unlock(entry);
    runs_release(turns->runs, entry);
}

void run_turns_add(const struct run_turns *turns, struct span keys, int64_t run, bool awaits,
                   int64_t until_us) {
    for (struct run *entry; keys.len >= RUN_KEY_BYTES && (entry = hold(turns, keys));
         keys = span_after(keys, RUN_KEY_BYTES)) {
        struct run_turn *turn = &entry->turn;
        if (!turn->waiting)
            *turn = (struct run_turn){run, awaits};
        else if (awaits && turn->run != run)
            *turn = (struct run_turn){RUN_AMBIGUOUS, turn->waiting + 1};
        entry->kept_until_us = MAX(entry->kept_until_us, until_us);
        release(turns, entry);
    }
}

void run_turns_answer(const struct run_turns *turns, struct span keys) {
    for (struct run *entry; keys.len >= RUN_KEY_BYTES && (entry = hold(turns, keys));
         keys = span_after(keys, RUN_KEY_BYTES)) {
        entry->turn.waiting -= entry->turn.waiting > 0;
        release(turns, entry);
    }
}

int64_t run_turns_find(const struct run_turns *turns, struct span *keys) {
    for (struct run *entry; keys->len >= RUN_KEY_BYTES && (entry = hold(turns, *keys));
         *keys = span_after(*keys, RUN_KEY_BYTES)) {
        int64_t run = entry->turn.run;
        release(turns, entry);
        if (run != NONE)
            return run;
    }
    return NONE;
}

void run_turns_restore(const struct run_turns *turns, const struct run_log *log, int64_t until_us) {
    bool awaits = true;
    for (size_t i = log->count; i-- > 0;) {
        const struct run_part *part = &log->entries[i].part;
        if (part->keys.len) {
            run_turns_add(turns, part->keys, part->first_call,
                          awaits && run_part_is(part, PART_ASKED_FOR_TOOL), until_us);
            return;
        }
        awaits &= part->kind != RUN_PART_CALL || run_part_is(part, PART_OPEN) ||
                  (run_part_is(part, PART_FAILED) && !part->limit.at);
    }
}
