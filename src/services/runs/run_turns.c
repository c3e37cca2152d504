#include "services/runs/run_turns.h"

extern const char run_turns_lua[];

#define KEY_PREFIX VALKEY_PREFIX "run-turn:"

static void tell_valkey(const struct run_host *host, struct valkey_request *request,
                        struct span keys, const struct span *arguments, size_t argument_count) {
    char names[RUN_KEYS_MAX][sizeof KEY_PREFIX + DIGEST_HEX_SIZE];
    struct span words[RUN_KEYS_MAX + 4];
    size_t count = MIN(keys.len / RUN_KEY_BYTES, (size_t)RUN_KEYS_MAX);
    if (!host->valkey || !count)
        return;
    for (size_t i = 0; i < count; i++) {
        struct digest key = {0};
        memcpy(key.bytes, keys.at + i * RUN_KEY_BYTES, RUN_KEY_BYTES);
        digest_hex(&key, stpcpy(names[i], KEY_PREFIX));
        words[i] = (struct span){names[i], strlen(KEY_PREFIX) + 2 * (size_t)RUN_KEY_BYTES};
    }
    memcpy(words + count, arguments, argument_count * sizeof *words);
    valkey_run(host->valkey, request, run_turns_lua, count, words, count + argument_count);
}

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

void run_turns_issue(const struct run_host *host, struct span tenant, struct span keys, int64_t run,
                     bool awaits, int64_t idle_ms) {
    run_turns_add(&(struct run_turns){host->runs, tenant, host->most}, keys, run, awaits,
                  clock_unix_us() + idle_ms * 1000);
    if (!host->valkey)
        return;
    const struct span words[] = {SPAN("add"), VALKEY_NUMBER(run), VALKEY_NUMBER(awaits),
                                 VALKEY_NUMBER(idle_ms)};
    tell_valkey(host, NULL, keys, words, COUNT(words));
    valkey_flush(host->valkey); /* the client's next call may reach another node */
}

void run_turns_settle(const struct run_host *host, struct span tenant, struct span keys) {
    run_turns_answer(&(struct run_turns){host->runs, tenant, host->most}, keys);
    tell_valkey(host, NULL, keys, &SPAN("answer"), 1);
}

void run_turns_ask(const struct run_host *host, struct valkey_request *request, struct span keys) {
    tell_valkey(host, request, keys, &SPAN("find"), 1);
}

int64_t run_turns_resolve(const struct run_host *host, struct span tenant,
                          struct valkey_request *request, struct span *keys) {
    int64_t run = valkey_number(valkey_item(request->reply, 0), NONE);
    *keys =
        span_after(*keys, (size_t)valkey_number(valkey_item(request->reply, 1), 0) * RUN_KEY_BYTES);
    valkey_request_end(request);
    return run != NONE ? run
                       : run_turns_find(&(struct run_turns){host->runs, tenant, host->most}, keys);
}
