#include "services/runs/run_share.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/trace/request_id.h"
#include "core/trace/wire.h"

enum { W_LOG, W_STATUS_KEY, W_EPOCH, W_READ, W_NEW_EPOCH, W_KEEP_MS, W_CHANNEL, W_STATUS, W_PARTS };
enum {
    LEAST_KEEP_MS = 6 * 60 * 1000,
    RESEND_MS = 1000, /* or else each of many parallel calls would send all the others' parts */
};

extern const char run_share_lua[];

enum { NAME_SIZE = 32 + DIGEST_HEX_SIZE };

static struct span name_of(const struct run *run, const char *prefix, char room[NAME_SIZE]) {
    return (struct span){room, strlen(prefix) + digest_hex(&run->key, stpcpy(room, prefix)).len};
}

struct valkey_channel run_share_channel(const struct valkey *valkey, const struct run *run) {
    return valkey_channel(valkey, name_of(run, "run:", (char[NAME_SIZE]){0}));
}

/* Returns the number of words, and raises `*until_us` to when the last of these parts is idle. */
static size_t add_parts(struct run *run, struct span pending, struct span *words,
                        int64_t *until_us) {
    size_t count = W_PARTS;
    int64_t now = clock_now();
    for (size_t i = 0; i < run->log.count; i++) {
        struct run_entry *entry = &run->log.entries[i];
        if (entry->is_shared || (entry->sent_at && now < clock_after_ms(entry->sent_at, RESEND_MS)))
            continue;
        entry->sent_at = now;
        words[count++] = entry->bytes;
    }
    struct wire_value value;
    struct run_part part;
    struct run_owner owner;
    while (pending.len && wire_take(&pending, &value)) {
        words[value.tag == RUN_PART_STATUS ? W_STATUS : count++] = value.bytes;
        if (run_part_decode(&part, value.bytes) && run_owner_decode(&owner, part.owner))
            *until_us = MAX(*until_us, run_part_end_us(&part) + owner.idle_ms * 1000);
    }
    return count;
}

bool run_share_send(struct valkey *valkey, struct valkey_request *request, struct run *run,
                    struct span pending) {
    if (!valkey_is_up(valkey))
        return false;
    char names[2][NAME_SIZE];
    struct valkey_channel channel = run_share_channel(valkey, run);
    size_t pending_count = 0;
    struct wire_value value;
    for (struct span rest = pending; rest.len && wire_take(&rest, &value);)
        pending_count++;

    run_lock(run);
    struct span *words = calloc(W_PARTS + run->log.count + pending_count, sizeof *words);
    bool is_sent = words != NULL;
    if (is_sent) {
        int64_t until_us = run->kept_until_us;
        words[W_STATUS] = SPAN("");
        size_t count = add_parts(run, pending, words, &until_us);
        words[W_LOG] = name_of(run, VALKEY_PREFIX "run:", names[0]);
        words[W_STATUS_KEY] = name_of(run, VALKEY_PREFIX "run-status:", names[1]);
        words[W_CHANNEL] = span_of(channel.text);
        words[W_EPOCH] = span_of(run->epoch);
        words[W_READ] = VALKEY_NUMBER(request ? run->shared_count : NONE);
        words[W_NEW_EPOCH] = VALKEY_NUMBER(request_id_next());
        words[W_KEEP_MS] =
            VALKEY_NUMBER(MAX((until_us - clock_unix_us()) / 1000, 0) + LEAST_KEEP_MS);
        is_sent = valkey_run(valkey, request, run_share_lua, 2, words, count);
    }
    run_unlock(run);
    free(words);
    return is_sent;
}

bool run_share_take(struct run *run, const redisReply *reply) {
    struct span epoch = valkey_text(valkey_item(reply, 0));
    const redisReply *parts = valkey_item(reply, 2);
    if (!epoch.at || epoch.len >= sizeof run->epoch)
        return false;
    run_lock(run);
    bool was_lost = run->epoch[0] && !span_is(epoch, run->epoch);
    if (!span_is(epoch, run->epoch)) {
        snprintf(run->epoch, sizeof run->epoch, "%.*s", SPAN_ARG(epoch));
        run->shared_count = 0;
    }
    for (size_t i = 0; was_lost && i < run->log.count; i++) {
        run->log.entries[i].is_shared = false;
        run->log.entries[i].sent_at = 0;
    }
    /* Another loop's reply may have brought some already, or a late one undone the count. */
    int64_t at = valkey_number(valkey_item(reply, 1), 0);
    for (size_t i = 0; valkey_item(parts, i); i++, at++) {
        if (at >= run->shared_count)
            run_take(run, valkey_text(valkey_item(parts, i)), FROM_THE_CLUSTER);
        run->shared_count += at == run->shared_count;
    }
    if (run->log.count)
        run_take_status(run, valkey_text(valkey_item(reply, 3)));
    run_unlock(run);
    return was_lost;
}
