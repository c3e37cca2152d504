#include "lib/base/span.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

static char lower(char c) {
    return c >= 'A' && c <= 'Z' ? (char)(c + ('a' - 'A')) : c;
}

bool span_equal_nocase(struct span a, struct span b) {
    if (a.len != b.len)
        return false;
    for (size_t i = 0; i < a.len; i++)
        if (lower(a.at[i]) != lower(b.at[i]))
            return false;
    return true;
}

bool span_contains(struct span s, const char *part) {
    return s.len && memmem(s.at, s.len, part, strlen(part));
}

static bool is_blank(char c) {
    return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

struct span span_trim(struct span s) {
    while (s.len && is_blank(s.at[0]))
        s = span_after(s, 1);
    while (s.len && is_blank(s.at[s.len - 1]))
        s.len--;
    return s;
}

struct span span_cut(struct span *rest, char separator) {
    const char *found = rest->len ? memchr(rest->at, separator, rest->len) : NULL;
    struct span before = found ? span_between(rest->at, found) : *rest;
    *rest = span_after(*rest, before.len + 1);
    return before;
}

bool span_to_count(struct span s, int64_t *out) {
    int64_t value = 0;
    for (size_t i = 0; i < s.len; i++) {
        int digit = s.at[i] - '0';
        if (digit < 0 || digit > 9 || __builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, digit, &value))
            return false;
    }
    if (s.len)
        *out = value;
    return s.len > 0;
}

bool span_to_double(struct span s, double *out) {
    char text[64];
    if (s.len == 0 || s.len >= sizeof text)
        return false;
    memcpy(text, s.at, s.len);
    text[s.len] = '\0';
    /* strtod would also take hex, "inf" and leading space. pacer never leaves the C locale. */
    if (strspn(text, "0123456789+-.eE") != s.len)
        return false;
    char *end;
    double value = strtod(text, &end);
    if (*end || !isfinite(value))
        return false;
    *out = value;
    return true;
}

int span_index(struct span s, const char *const *names, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (names[i] && span_is(s, names[i]))
            return (int)i;
    return NONE;
}

int span_index_nocase(struct span s, const char *const *names, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (span_is_nocase(s, names[i]))
            return (int)i;
    return NONE;
}

int span_choice(struct span s, const char *words) {
    struct span rest = span_of(words);
    for (int position = 0; rest.len; position++)
        if (span_equal_nocase(span_cut(&rest, '|'), s))
            return position;
    return NONE;
}

bool span_is_word(struct span s, const char *punctuation) {
    for (size_t i = 0; i < s.len; i++)
        if (!isalnum((unsigned char)s.at[i]) && !(s.at[i] && strchr(punctuation, s.at[i])))
            return false;
    return s.len > 0;
}

static void lower_word(const char *from, char *to) {
    const uint64_t each = UINT64_C(0x0101010101010101);
    uint64_t word;
    memcpy(&word, from, sizeof word);
    uint64_t low = word & 0x7F * each; /* so that no sum carries into the next byte */
    uint64_t capitals = (low + (0x80 - 'A') * each) & ~(low + (0x7F - 'Z') * each) & ~word;
    word |= (capitals & 0x80 * each) >> 2;
    memcpy(to, &word, sizeof word);
}

struct span span_lower(struct span s, char *out) {
    enum { WORD = sizeof(uint64_t) };
    for (size_t i = 0; s.len < WORD && i < s.len; i++)
        out[i] = lower(s.at[i]);
    for (size_t i = 0; s.len >= WORD && i < s.len; i += WORD) { /* the last may overlap */
        size_t at = MIN(i, s.len - WORD);
        lower_word(s.at + at, out + at);
    }
    return (struct span){out, s.len};
}

uint64_t span_hash(struct span s) {
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < s.len; i++)
        hash = (hash ^ (unsigned char)s.at[i]) * 0x100000001b3;
    return hash;
}
