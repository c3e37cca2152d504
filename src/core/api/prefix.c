#include "core/api/prefix.h"

#include "core/api/codec.h"
#include "lib/json/write.h"

enum { SHORTEST_MARK = 512, SAMPLE_BYTES = 96, OPENING_BYTES = 1024 };

#define BREAKPOINT "{\"type\":\"ephemeral\"}"

/* SDKs spell the same turns the same way each time, so the raw JSON will do. */
static struct span turns_of(enum api api, const struct jnode *body) {
    return jnode_raw(jnode_get(body, codecs[api]->turns));
}

static struct span system_of(enum api api, const struct jnode *body) {
    return codecs[api]->system ? jnode_raw(jnode_get(body, codecs[api]->system)) : SPAN_NONE;
}

/* The one that may hold the system prompt. */
static const struct jnode *first_turn(enum api api, const struct jnode *body) {
    return codecs[api]->has_system_turns ? jnode_first(jnode_get(body, codecs[api]->turns)) : NULL;
}

struct references prefix_marks(enum api api, const struct jnode *body, uint64_t seed) {
    struct span system = system_of(api, body), turns = turns_of(api, body);
    struct references marks = {0};
    /* Only a sample before each mark is read, so the cost hardly grows with the prompt. */
    for (size_t end = SHORTEST_MARK; end < system.len + turns.len; end += end / 2) {
        size_t from = end - SAMPLE_BYTES;
        struct span sample =
            from < system.len ? span_after(system, from) : span_after(turns, from - system.len);
        seed = seed * 31 + span_hash(span_head(sample, SAMPLE_BYTES));
        references_add_hash(&marks, seed);
    }
    return marks;
}

uint64_t prefix_opening(enum api api, const struct jnode *body) {
    struct span system = system_of(api, body);
    const struct jnode *first = first_turn(api, body);
    struct span opening = system.len ? system : first ? jnode_raw(first) : turns_of(api, body);
    return span_hash(span_head(opening, OPENING_BYTES));
}

static bool has_breakpoint(const struct jnode *body) {
    for (size_t i = 0; i < body->size; i++)
        if (jnode_is(body + i, "cache_control"))
            return true;
    return false;
}

/* Writing to the cache costs extra, so only what will be sent again is marked: the system prompt,
 * and the turns once there is more than one. */
static void mark_breakpoints(const struct jnode *body, struct jedit *edit) {
    const struct jnode *system = jnode_get(body, "system"), *last = NULL;
    JNODE_EACH(block, system)
        last = block;
    if (jnode_inner(system).len) {
        buf_add_text(jedit_splice(edit, (struct span){system->at, 0}),
                     "[{\"type\":\"text\",\"text\":");
        buf_add_text(jedit_splice(edit, (struct span){system->at + system->len, 0}),
                     ",\"cache_control\":" BREAKPOINT "}]");
    } else if (jnode_has_type(last, J_OBJECT)) {
        buf_add_text(jedit_set(edit, last, "cache_control"), BREAKPOINT);
    }
    if (jnode_length(jnode_get(body, "messages")) > 1)
        buf_add_text(jedit_set(edit, body, "cache_control"), BREAKPOINT);
}

unsigned prefix_edit(const struct jnode *body, const struct prefix_hints *hints,
                     struct jedit *edit) {
    unsigned made = 0;
    if (hints->marks_breakpoints && !has_breakpoint(body)) {
        mark_breakpoints(body, edit);
        made |= EDIT_BIT(EDIT_CACHE_MARKS);
    }
    if (hints->salt.at) {
        jwrite_string(jedit_set(edit, body, "cache_salt"), hints->salt);
        made |= EDIT_BIT(EDIT_SALT);
    }
    if (hints->cache_key.at && !jnode_is_set(jnode_get(body, "prompt_cache_key"))) {
        jwrite_string(jedit_set(edit, body, "prompt_cache_key"), hints->cache_key);
        made |= EDIT_BIT(EDIT_CACHE_KEY);
    }
    return made;
}
