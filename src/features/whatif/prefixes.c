/* Prefix hits. At the model that answered it, a call hits what it did, and more or less where its
 * replica has seen more or less of its prompt than the one that it went to. Elsewhere it hits what
 * that replica has lately been sent, if the model has ever reported a hit. */
#include <stdlib.h>

#include "core/trace/prompt_blocks.h"
#include "features/whatif/call.h"
#include "services/upstream/prefix_affinity.h"

enum { SLOTS = 1 << 18, KEPT_S = 300, SHORTEST_MARK_BYTES = 512 };

struct prefixes {
    struct prefix_affinity *affinity;
    struct slot {
        uint32_t tag, second;
        uint64_t replicas, replicas_then; /* that have seen it in the replay, and that had */
    } slots[SLOTS];
};

static struct prefixes *open_prefixes(struct replay *replay) {
    if (!replay->prefixes && (replay->prefixes = replay_alloc(replay, sizeof *replay->prefixes)))
        replay->lacks_memory |= !(replay->prefixes->affinity = prefix_affinity_new());
    return replay->lacks_memory ? NULL : replay->prefixes;
}

void prefixes_free(struct prefixes *prefixes) {
    if (prefixes)
        free(prefixes->affinity);
    free(prefixes);
}

/* A copy's prompt is its own, but shares with other copies what the call's does with other calls.
 */
static size_t blocks_of(const struct recorded *call, struct prompt_block out[PROMPT_MARKS_MAX]) {
    struct trace trace; /* only these are read */
    trace.prompt_marks = call->prompt_marks;
    trace.prompt_bytes = call->prompt_bytes;
    size_t count = prompt_blocks_of(&trace, call->input, out);
    uint64_t salt = span_hash(call->tenant) + call->copy * 0x9e3779b97f4a7c15;
    for (size_t i = 0; i < count; i++)
        out[i].id ^= salt;
    return count;
}

/* At the lengths that prefix_marks takes. */
void prefixes_mark(struct replayed_call *call) {
    struct prompt_block blocks[PROMPT_MARKS_MAX];
    size_t count = blocks_of(call->recorded, blocks);
    int64_t end = 0, wanted = SHORTEST_MARK_BYTES;
    for (size_t i = 0; i < count; i++) {
        if ((end = prompt_mark_after(end)) < wanted)
            continue;
        references_add_hash(&call->prefixes, blocks[i].id);
        wanted += wanted / 2;
    }
}

int prefixes_warm_replica(const struct replayed_call *call, const struct upstream *upstream) {
    const struct prefixes *prefixes = call->replay->prefixes;
    return prefixes && prefixes->affinity
               ? prefix_affinity_find(prefixes->affinity, &call->prefixes, upstream)
               : NONE;
}

struct match {
    int64_t now, then; /* tokens */
};

static struct match match_and_note(struct prefixes *prefixes,
                                   const struct replayed_attempt *attempt) {
    struct prompt_block blocks[PROMPT_MARKS_MAX];
    struct match match = {0};
    uint32_t second = (uint32_t)(attempt->started_at / NS_PER_S);
    uint64_t bit = REPLICA_BIT(attempt->target.replica);
    const struct recorded *recorded = attempt->call->recorded;
    uint64_t bit_then =
        recorded->answered_by == attempt->source ? REPLICA_BIT(recorded->answered_at) : 0;
    bool holds_now = true, held_then = true;
    size_t count = blocks_of(recorded, blocks);
    for (size_t i = 0; i < count; i++) {
        blocks[i].id += attempt->source->index * 0x9e3779b97f4a7c15;
        __builtin_prefetch(&prefixes->slots[blocks[i].id % SLOTS]);
    }
    for (size_t i = 0; i < count; i++) {
        uint64_t id = blocks[i].id;
        struct slot *slot = &prefixes->slots[id % SLOTS];
        if (slot->tag != id >> 32 || second - slot->second > KEPT_S)
            *slot = (struct slot){.tag = (uint32_t)(id >> 32)};
        match.now = (holds_now &= (slot->replicas & bit) != 0) ? blocks[i].end_tokens : match.now;
        match.then = (held_then &= (slot->replicas_then & bit_then) != 0) ? blocks[i].end_tokens
                                                                          : match.then;
        slot->replicas |= bit;
        slot->replicas_then |= bit_then;
        slot->second = second;
    }
    return match;
}

int64_t prefixes_send(const struct replayed_attempt *attempt) {
    const struct replayed_call *call = attempt->call;
    const struct recorded *recorded = call->recorded;
    const struct upstream *upstream = attempt->target.model->upstream;
    bool has_cache = attempt->source && attempt->source->has_cache;
    struct prefixes *prefixes =
        recorded->prompt_marks.len && (has_cache || upstream->replica_count > 1)
            ? open_prefixes(call->replay)
            : NULL;
    if (prefixes && upstream->replica_count > 1)
        prefix_affinity_note(prefixes->affinity, &call->prefixes, upstream,
                             attempt->target.replica);
    if (!has_cache)
        return 0;
    struct match match = prefixes ? match_and_note(prefixes, attempt) : (struct match){0};
    bool is_known = recorded->answered_by == attempt->source && !recorded->usage.estimated;
    int64_t cached = match.now + (is_known ? MAX(recorded->usage.cached, 0) - match.then : 0);
    return MAX(MIN(cached, recorded->input - 1), 0);
}
