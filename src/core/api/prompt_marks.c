#include "core/api/prompt_marks.h"

#include "core/api/codec.h"

/* A shorter system prompt is too small for a prompt cache to matter. */
enum { SYSTEM_BYTES_MIN = 1024, HEAD_BYTES = 512, TAIL_BYTES = 384 };
/* Past the first mark only this much before each is read, so the cost hardly grows. */
enum { SAMPLE_BYTES = 32 };
enum { TOOLS, SYSTEM, TURNS, PART_COUNT };

/* A multiplication for each 16 bytes. Only a quarter of the state is kept. */
static uint32_t hash_blocks(const struct digest *key, uint32_t seed, const char *at, size_t len) {
    uint64_t keys[4], words[2];
    memcpy(keys, key->bytes, sizeof keys);
    __extension__ unsigned __int128 state = keys[2] ^ seed;
    for (size_t done = 0; done < len; done += sizeof words) {
        memcpy(words, at + done, sizeof words);
        state = (uint64_t)state ^ (uint64_t)(state >> 64) ^ words[0] ^ keys[0];
        state *= words[1] ^ keys[1];
    }
    return (uint32_t)((((uint64_t)state ^ (uint64_t)(state >> 64)) * (keys[3] | 1)) >> 32);
}

/* Bytes of the parts, as if those were joined. Any that lie in two parts are copied to `room`. */
static const char *bytes_at(const struct span *parts, size_t from, size_t len, char *room) {
    const struct span *part = parts, *last = &parts[PART_COUNT - 1];
    for (; part < last && from >= part->len; part++)
        from -= part->len;
    if (from + len <= part->len)
        return part->at + from;
    for (size_t done = 0; part <= last && done < len; part++, from = 0) {
        struct span piece = span_head(span_after(*part, from), len - done);
        if (piece.len)
            memcpy(room + done, piece.at, piece.len);
        done += piece.len;
    }
    return room;
}

static void mark_prefixes(const struct span *parts, const struct digest *key,
                          struct prompt_marks *marks) {
    char room[PROMPT_MARK_STEP];
    uint32_t hash = 0;
    for (int64_t end = prompt_mark_after(0); end <= marks->bytes && marks->count < PROMPT_MARKS_MAX;
         end = prompt_mark_after(end)) {
        size_t len = marks->count ? SAMPLE_BYTES : PROMPT_MARK_STEP;
        hash = hash_blocks(key, hash, bytes_at(parts, (size_t)end - len, len, room), len);
        char *kept = &marks->hashes[PROMPT_MARK_SIZE * marks->count++];
        kept[0] = (char)(hash >> 24);
        kept[1] = (char)(hash >> 16);
    }
}

static void mark_system_prompt(struct span system, const struct digest *key,
                               struct prompt_marks *marks) {
    marks->has_long_system = system.len >= SYSTEM_BYTES_MIN;
    if (!marks->has_long_system)
        return;
    marks->system_head = hash_blocks(key, 0, system.at, HEAD_BYTES);
    marks->system_tail = hash_blocks(key, 0, system.at + system.len - TAIL_BYTES, TAIL_BYTES);
}

static struct span system_turn(const struct jnode *turns) {
    const struct jnode *first = jnode_first(turns);
    struct span role = jnode_inner(jnode_get(first, "role"));
    return span_is(role, "system") || span_is(role, "developer") ? jnode_raw(first) : SPAN_NONE;
}

void prompt_marks_take(enum api api, const struct jnode *body, const struct digest *key,
                       struct prompt_marks *marks) {
    const struct codec *codec = codecs[api];
    const struct jnode *turns = jnode_get(body, codec->turns);
    /* SDKs spell the same prompt the same way each time, so the raw JSON will do. */
    const struct span parts[PART_COUNT] = {
        [TOOLS] = jnode_raw(jnode_get(body, "tools")),
        [SYSTEM] = codec->system ? jnode_raw(jnode_get(body, codec->system)) : SPAN_NONE,
        [TURNS] = jnode_raw(turns)};
    marks->bytes = (int64_t)(parts[TOOLS].len + parts[SYSTEM].len + parts[TURNS].len);
    mark_prefixes(parts, key, marks);
    if (marks->bytes >= SYSTEM_BYTES_MIN)
        mark_system_prompt(parts[SYSTEM].len || !codec->has_system_turns ? parts[SYSTEM]
                                                                         : system_turn(turns),
                           key, marks);
}
