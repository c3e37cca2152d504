#include "lib/json/scan.h"

#include <stdlib.h>

#include "lib/base/memory.h"
#include "lib/json/string_scan.h"

enum { FIRST_NODES = 256, KEPT_NODES = 16384, NO_NODE = 0xFFFFFF };

/* While an array or object is open, its node's `size` holds the index of the one around it, and its
 * `len` the index of its latest value. That makes a stack needless. All that takes a scanner is
 * inlined, so that it stays in registers. */
struct scanner {
    const char *at, *end;
    struct jdoc *doc;
    struct jnode *nodes; /* the document's */
    uint32_t count, open;
    size_t depth;
    unsigned traits;
};

__attribute__((cold)) static bool fail(struct jdoc *doc, enum jfault fault, const char *problem) {
    doc->fault = fault;
    doc->problem = problem;
    return false;
}

ALWAYS_INLINE bool stop(struct scanner *s, const char *problem) {
    return fail(s->doc, JFAULT_SYNTAX, s->at == s->end ? "the text ends early" : problem);
}

static inline bool is_space(char c) {
    return c == ' ' || c == '\n' || c == '\t' || c == '\r';
}

/* The next byte that is not white space; NUL at the end. */
ALWAYS_INLINE char peek(struct scanner *s) {
    for (; s->at < s->end; s->at++)
        if (*s->at > ' ' || !is_space(*s->at))
            return *s->at;
    return '\0';
}

__attribute__((cold)) static bool grow(struct jdoc *doc) {
    size_t capacity = MAX(doc->capacity * 2, (size_t)FIRST_NODES);
    struct jnode *nodes = capacity <= JDOC_NODES_MAX
                              ? memory_noted(realloc(doc->nodes, capacity * sizeof *nodes))
                              : NULL;
    if (!nodes)
        return fail(doc, JFAULT_TOO_LARGE, "it has too many values");
    doc->nodes = nodes;
    doc->capacity = capacity;
    return true;
}

ALWAYS_INLINE bool add_node(struct scanner *s, enum jtype type, const char *from, unsigned traits) {
    if (s->count == s->doc->capacity) {
        if (!grow(s->doc))
            return false;
        s->nodes = s->doc->nodes;
    }
    s->nodes[s->count++] = (struct jnode){.at = from,
                                          .len = (uint32_t)(s->at - from),
                                          .size = 1,
                                          .type = type,
                                          .escaped = (traits & STRING_ESCAPED) != 0,
                                          .coded = (traits & STRING_CODED) != 0,
                                          .wide = (traits & STRING_WIDE) != 0};
    return true;
}

ALWAYS_INLINE bool take_any_string(struct scanner *s) {
    const char *from = s->at;
    unsigned traits = 0;
    s->at = string_scan(from + 1, s->end, &traits);
    if (s->at == s->end || *s->at != '"')
        return stop(s, "a string has a raw control character or a bad escape");
    s->at++;
    s->traits |= traits;
    return add_node(s, J_STRING, from, traits);
}

ALWAYS_INLINE bool take_string(struct scanner *s) {
    const char *from = s->at, *quote = string_scan_short(from + 1, s->end);
    if (!quote)
        return take_any_string(s);
    s->at = quote + 1;
    return add_node(s, J_STRING, from, 0);
}

ALWAYS_INLINE bool take_digits(struct scanner *s) {
    const char *from = s->at;
    while (s->at < s->end && *s->at >= '0' && *s->at <= '9')
        s->at++;
    return s->at > from;
}

ALWAYS_INLINE bool take_either(struct scanner *s, char one, char other) {
    bool found = s->at < s->end && (*s->at == one || *s->at == other);
    s->at += found;
    return found;
}

ALWAYS_INLINE bool take_number(struct scanner *s) {
    take_either(s, '-', '-');
    if (!take_either(s, '0', '0') && !take_digits(s))
        return stop(s, "a value was expected");
    if (take_either(s, '.', '.') && !take_digits(s))
        return stop(s, "a number is malformed");
    if (!take_either(s, 'e', 'E'))
        return true;
    take_either(s, '+', '-');
    return take_digits(s) || stop(s, "a number is malformed");
}

ALWAYS_INLINE bool take_word(struct scanner *s, const char *word, enum jtype type) {
    const char *from = s->at;
    if (!span_starts(span_between(from, s->end), word))
        return stop(s, "a value was expected");
    s->at += strlen(word);
    return add_node(s, type, from, 0);
}

ALWAYS_INLINE bool open_container(struct scanner *s, enum jtype type) {
    if (s->depth++ == s->doc->max_depth)
        return fail(s->doc, JFAULT_TOO_DEEP, "it is nested too deeply");
    if (!add_node(s, type, s->at, 0))
        return false;
    s->at++;
    s->nodes[s->count - 1].size = s->open;
    s->open = s->count - 1;
    return true;
}

ALWAYS_INLINE void close_container(struct scanner *s) {
    struct jnode *node = &s->nodes[s->open];
    if (node->len)
        s->nodes[node->len].last = true;
    uint32_t outer = node->size;
    node->len = (uint32_t)(++s->at - node->at);
    node->size = s->count - s->open;
    s->open = outer;
    s->depth--;
}

/* Takes a scalar, or opens an array or object. */
ALWAYS_INLINE bool take_value(struct scanner *s) {
    char first = peek(s);
    const char *from = s->at;
    uint32_t index = s->count, outer = s->open;
    bool taken;
    if (first == '"')
        taken = take_string(s);
    else if (first == '{' || first == '[')
        taken = open_container(s, first == '{' ? J_OBJECT : J_ARRAY);
    else if (first == 'n')
        taken = take_word(s, "null", J_NULL);
    else if (first == 't')
        taken = take_word(s, "true", J_TRUE);
    else if (first == 'f')
        taken = take_word(s, "false", J_FALSE);
    else if (s->doc->skip_array_numbers && outer != NO_NODE && s->nodes[outer].type == J_ARRAY)
        return take_number(s);
    else
        taken = take_number(s) && add_node(s, J_NUMBER, from, 0);
    if (taken && outer != NO_NODE)
        s->nodes[outer].len = index;
    return taken;
}

ALWAYS_INLINE bool take_key(struct scanner *s) {
    if (peek(s) != '"')
        return stop(s, "a key in double quotes was expected");
    if (!take_string(s))
        return false;
    if (peek(s) != ':')
        return stop(s, "a ':' was expected");
    s->at++;
    return true;
}

/* Closes what ends here, and stops before the next value if there is one. */
ALWAYS_INLINE bool find_next_value(struct scanner *s, bool just_opened) {
    for (; s->open != NO_NODE; just_opened = false) {
        bool in_object = s->nodes[s->open].type == J_OBJECT;
        char next = peek(s);
        if (next == (in_object ? '}' : ']')) {
            close_container(s);
            continue;
        }
        if (!just_opened && next != ',')
            return stop(s, in_object ? "a ',' or '}' was expected" : "a ',' or ']' was expected");
        s->at += !just_opened;
        return !in_object || take_key(s);
    }
    return true;
}

ALWAYS_INLINE bool take_document(struct scanner *s) {
    do {
        size_t depth = s->depth;
        if (!take_value(s) || !find_next_value(s, s->depth > depth))
            return false;
    } while (s->open != NO_NODE);
    peek(s);
    return s->at == s->end || stop(s, "text follows the value");
}

const struct jnode *jdoc_scan(struct jdoc *doc, struct span text) {
    doc->problem_offset = 0;
    if (text.len == 0 || text.len > UINT32_MAX) {
        fail(doc, text.len ? JFAULT_TOO_LARGE : JFAULT_SYNTAX,
             text.len ? "it is too large" : "it is empty");
        return NULL;
    }
    struct scanner s = {
        .at = text.at, .end = text.at + text.len, .doc = doc, .nodes = doc->nodes, .open = NO_NODE};
    if (!take_document(&s)) {
        doc->problem_offset = (size_t)(s.at - text.at);
        return NULL;
    }
    doc->has_wide_text = s.traits & STRING_WIDE;
    doc->nodes[0].last = true;
    return doc->nodes;
}

void jdoc_trim(struct jdoc *doc) {
    if (doc->capacity > KEPT_NODES)
        jdoc_free(doc);
}

void jdoc_free(struct jdoc *doc) {
    free(doc->nodes);
    doc->nodes = NULL;
    doc->capacity = 0;
}
