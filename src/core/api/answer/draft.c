#include "core/api/answer/draft.h"

#include <stdlib.h>

#include "core/api/answer/writing.h"
#include "lib/base/memory.h"

/* Members are found by walking, so their number is bounded to keep the time linear. */
enum { MEMBERS_MAX = 128, SLOTS_MAX = 65536 };

enum draft_kind {
    DRAFT_NULL,
    DRAFT_RAW,    /* one value */
    DRAFT_TEXT,   /* a string that grows */
    DRAFT_LIST,   /* a list that grows at its end */
    DRAFT_OBJECT, /* drafts by name */
    DRAFT_SLOTS,  /* a list of drafts by position; gaps are left out */
};

struct draft {
    struct draft_pool *pool;
    struct draft *older;
    enum draft_kind kind;
    void *data; /* bytes, or pointers to the drafts inside */
    size_t len, capacity;
    size_t name_len;
    char name[];
};

static void *refuse(struct draft_pool *pool) {
    pool->failed = true;
    return NULL;
}

static struct draft *new_named(struct draft_pool *pool, struct span name) {
    size_t size = sizeof(struct draft) + name.len;
    struct draft *d = size <= pool->room && !pool->failed ? memory_noted(malloc(size)) : NULL;
    if (!d)
        return refuse(pool);
    *d = (struct draft){.pool = pool, .older = pool->newest, .name_len = name.len};
    if (name.len)
        memcpy(d->name, name.at, name.len);
    pool->room -= size;
    return pool->newest = d;
}

struct draft *draft_new(struct draft_pool *pool) {
    return new_named(pool, SPAN(""));
}

void draft_pool_free(struct draft_pool *pool) {
    while (pool->newest) {
        struct draft *d = pool->newest;
        pool->newest = d->older;
        free(d->data);
        free(d);
    }
}

static enum draft_kind draft_kind(const struct draft *d) {
    return d ? d->kind : DRAFT_NULL;
}

struct span draft_bytes(const struct draft *d) {
    return d && d->kind < DRAFT_OBJECT ? (struct span){d->data, d->len} : SPAN_NONE;
}

static bool become(struct draft *d, enum draft_kind kind) {
    if (d && d->kind != kind) {
        d->kind = kind;
        d->len = 0;
    }
    return d != NULL;
}

/* Lengthens the data, and returns where the new bytes go. */
static char *extend(struct draft *d, size_t count) {
    struct draft_pool *pool = d->pool;
    if (count > d->capacity - d->len) {
        size_t needed = d->len + count - d->capacity;
        /* Doubles, but leaves room for the small members that end a reply. */
        size_t more = MAX(needed, MIN(d->capacity, pool->room / 2));
        void *data = more <= pool->room ? memory_noted(realloc(d->data, d->capacity + more)) : NULL;
        if (!data)
            return refuse(pool);
        d->data = data;
        d->capacity += more;
        pool->room -= more;
    }
    d->len += count;
    return (char *)d->data + d->len - count;
}

static void append(struct draft *d, struct span bytes) {
    char *at = bytes.len ? extend(d, bytes.len) : NULL;
    if (at)
        memcpy(at, bytes.at, bytes.len);
}

void draft_set(struct draft *d, struct span json) {
    if (become(d, DRAFT_NULL) && json.len && become(d, DRAFT_RAW))
        append(d, json);
}

void draft_add_text(struct draft *d, struct span escaped) {
    if (become(d, DRAFT_TEXT))
        append(d, escaped);
}

void draft_add_elements(struct draft *d, struct span elements) {
    if (!become(d, DRAFT_LIST))
        return;
    if (d->len && elements.len)
        append(d, SPAN(","));
    append(d, elements);
}

void draft_clear(struct draft *d) {
    if (!d)
        return;
    free(d->data);
    d->pool->room += d->capacity;
    d->kind = DRAFT_NULL;
    d->data = NULL;
    d->len = d->capacity = 0;
}

static size_t inner_count(const struct draft *d) {
    return d->len / sizeof(void *);
}

static struct draft **inner(const struct draft *d) {
    return d->data;
}

static struct draft **reach(struct draft *d, size_t index) {
    if (index >= (d->kind == DRAFT_OBJECT ? MEMBERS_MAX : SLOTS_MAX))
        return refuse(d->pool);
    if (index >= inner_count(d)) {
        size_t size = (index + 1 - inner_count(d)) * sizeof(void *);
        char *added = extend(d, size);
        if (!added)
            return NULL;
        memset(added, 0, size);
    }
    return &inner(d)[index];
}

struct draft *draft_member(struct draft *object, struct span name) {
    if (!become(object, DRAFT_OBJECT))
        return NULL;
    for (size_t i = 0; i < inner_count(object); i++) {
        struct draft *member = inner(object)[i];
        if (member && span_equal((struct span){member->name, member->name_len}, name))
            return member;
    }
    struct draft **place = reach(object, inner_count(object));
    return place ? *place = new_named(object->pool, name) : NULL;
}

struct draft *draft_slot(struct draft *slots, size_t index) {
    struct draft **place = become(slots, DRAFT_SLOTS) ? reach(slots, index) : NULL;
    if (place && !*place)
        *place = draft_new(slots->pool);
    return place ? *place : NULL;
}

void draft_link(struct draft *slots, size_t index, struct draft *other) {
    struct draft **place = become(slots, DRAFT_SLOTS) ? reach(slots, index) : NULL;
    if (place)
        *place = other;
}

size_t draft_slot_count(const struct draft *slots) {
    return draft_kind(slots) == DRAFT_SLOTS ? inner_count(slots) : 0;
}

struct draft *draft_find_slot(const struct draft *slots, size_t index) {
    return index < draft_slot_count(slots) ? inner(slots)[index] : NULL;
}

void draft_default(struct draft *d, struct span json) {
    if (draft_kind(d) == DRAFT_NULL)
        draft_set(d, json);
}

void draft_replace(struct draft *object, const struct jnode *key) {
    const struct jnode *value = jnode_value(key);
    struct draft *member = draft_member(object, jnode_inner(key));
    if (!is_empty(value))
        draft_set(member, jnode_raw(value));
    else if (jnode_is_set(value))
        draft_default(member, jnode_raw(value));
}

void draft_replace_all(struct draft *object, const struct jnode *members) {
    JNODE_EACH_KEY(key, members)
        draft_replace(object, key);
}

/* The strings that streams send in pieces. Others, such as a role or an id, may be repeated. */
static bool is_streamed(const struct jnode *key) {
    static const char *const names[] = {"content", "text",      "reasoning", "reasoning_content",
                                        "refusal", "arguments", "input",     "thinking",
                                        "data",    "transcript"};
    return jnode_index(key, names, COUNT(names)) != NONE;
}

static void add_text_part(struct draft *parts, struct span escaped) {
    struct buf part = buf_with_limit(parts->pool->room);
    buf_add_text(&part, "{\"type\":\"text\",\"text\":\"");
    buf_add(&part, escaped);
    buf_add_text(&part, "\"}");
    parts->pool->failed |= part.failed;
    draft_add_elements(parts, buf_span(&part));
    buf_free(&part);
}

/* Some providers send a message's content now as a string, now as a list of parts. */
static void grow(struct draft *d, const struct jnode *value) {
    if (is_empty(value) && draft_kind(d) != DRAFT_NULL)
        return;
    if (value->type == J_ARRAY) {
        if (draft_kind(d) == DRAFT_TEXT && draft_bytes(d).len)
            add_text_part(d, draft_bytes(d));
        draft_add_elements(d, inside_of(value));
    } else if (draft_kind(d) == DRAFT_LIST && draft_bytes(d).len) {
        add_text_part(d, jnode_inner(value));
    } else {
        draft_add_text(d, jnode_inner(value));
    }
}

void draft_merge(struct draft *object, const struct jnode *key, int depth) {
    const struct jnode *value = jnode_value(key);
    if (value->type == J_ARRAY || (value->type == J_STRING && is_streamed(key))) {
        grow(draft_member(object, jnode_inner(key)), value);
    } else if (jnode_first_key(value) && depth < DRAFT_DEPTH_MAX) {
        struct draft *member = draft_member(object, jnode_inner(key));
        JNODE_EACH_KEY(inner, value)
            draft_merge(member, inner, depth + 1);
    } else {
        draft_replace(object, key);
    }
}

static void write_inner(const struct draft *d, struct buf *out) {
    for (size_t i = 0; i < inner_count(d); i++) {
        const struct draft *one = inner(d)[i];
        if (!one)
            continue;
        add_comma(out);
        if (d->kind == DRAFT_OBJECT) {
            buf_add_char(out, '"');
            buf_add(out, (struct span){one->name, one->name_len});
            buf_add_text(out, "\":");
        }
        draft_write(one, out);
    }
}

void draft_write(const struct draft *d, struct buf *out) {
    static const char *const around[][2] = {
        [DRAFT_NULL] = {"null", ""}, [DRAFT_RAW] = {"", ""},      [DRAFT_TEXT] = {"\"", "\""},
        [DRAFT_LIST] = {"[", "]"},   [DRAFT_OBJECT] = {"{", "}"}, [DRAFT_SLOTS] = {"[", "]"}};
    enum draft_kind kind = draft_kind(d);
    buf_add_text(out, around[kind][0]);
    if (kind >= DRAFT_OBJECT)
        write_inner(d, out);
    else
        buf_add(out, draft_bytes(d));
    buf_add_text(out, around[kind][1]);
}
