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

/* Takes the first key off `*keys`, and returns its entry locked; or NULL. */
static struct run *hold_next(const struct run_host *host, struct span tenant, struct span *keys) {
    char id[1 + RUN_KEY_BYTES] = {0}; /* no run's id starts with a NUL */
    if (keys->len < RUN_KEY_BYTES)
        return NULL;
    memcpy(id + 1, keys->at, RUN_KEY_BYTES);
    *keys = span_after(*keys, RUN_KEY_BYTES);
    struct run *entry = runs_hold(host->runs, tenant, (struct span){id, sizeof id}, host->most);
    if (!entry)
        return NULL;
    run_lock(entry);
    if (entry->kept_until_us <= clock_unix_us())
        entry->turn = (struct run_turn){.run = NONE};
    return entry;
}

/* One that nobody waits on is the first to go when the table is full. */
static void release(const struct run_host *host, struct run *entry) {
    entry->closes_us = entry->turn.waiting ? entry->kept_until_us : 0;
    run_unlock(entry);
    runs_release(host->runs, entry);
}

static void add(const struct run_host *host, struct span tenant, struct span keys, int64_t run,
                bool awaits, int64_t until_us) {
    for (struct run *entry; (entry = hold_next(host, tenant, &keys)); release(host, entry)) {
        struct run_turn *turn = &entry->turn;
        if (!turn->waiting)
            *turn = (struct run_turn){run, awaits};
        else if (awaits && turn->run != run)
            *turn = (struct run_turn){RUN_AMBIGUOUS, turn->waiting + 1};
        entry->kept_until_us = MAX(entry->kept_until_us, until_us);
    }
}

void run_turns_issue(const struct run_host *host, struct span tenant, struct span keys, int64_t run,
                     bool awaits, int64_t idle_ms) {
    add(host, tenant, keys, run, awaits, clock_unix_us() + idle_ms * 1000);
    if (!host->valkey)
        return;
    const struct span words[] = {SPAN("add"), VALKEY_NUMBER(run), VALKEY_NUMBER(awaits),
                                 VALKEY_NUMBER(idle_ms)};
    tell_valkey(host, NULL, keys, words, COUNT(words));
}

void run_turns_settle(const struct run_host *host, struct span tenant, struct span keys) {
    tell_valkey(host, NULL, keys, &SPAN("answer"), 1);
    for (struct run *entry; (entry = hold_next(host, tenant, &keys)); release(host, entry))
        entry->turn.waiting -= entry->turn.waiting > 0;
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
    struct span rest = *keys;
    for (struct run *entry; run == NONE && (entry = hold_next(host, tenant, &rest));
         release(host, entry))
        if ((run = entry->turn.run) == NONE)
            *keys = rest;
    return run;
}

void run_turns_restore(const struct run_host *host, struct span tenant, const struct run_log *log,
                       int64_t until_us) {
    bool awaits = true;
    for (size_t i = log->count; i-- > 0;) {
        const struct run_part *part = &log->entries[i].part;
        if (part->keys.len) {
            add(host, tenant, part->keys, part->first_call,
                awaits && run_part_is(part, PART_ASKED_FOR_TOOL), until_us);
            return;
        }
        awaits &= part->kind != RUN_PART_CALL || run_part_is(part, PART_OPEN) ||
                  (run_part_is(part, PART_FAILED) && !part->limit.at);
    }
}
