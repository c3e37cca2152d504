#include "lib/json/node.h"

#include <math.h>

#include "lib/base/text.h"

enum { REPLACEMENT = 0xFFFD };

static uint32_t hex_unit(const char *digits) {
    uint32_t unit = 0;
    for (int i = 0; i < 4; i++)
        unit = unit * 16 + (uint32_t)(digits[i] & 15) + (digits[i] > '9' ? 9 : 0);
    return unit;
}

static uint32_t take_escape(struct span *inner) {
    static const char letters[] = "bfnrt", meanings[] = "\b\f\n\r\t";
    char letter = inner->at[1];
    if (letter != 'u') {
        const char *found = strchr(letters, letter);
        *inner = span_after(*inner, 2);
        return (uint32_t)(found ? meanings[found - letters] : letter);
    }
    uint32_t high = hex_unit(inner->at + 2);
    *inner = span_after(*inner, 6);
    if ((high & 0xF800) != 0xD800)
        return high;
    uint32_t low = span_starts(*inner, "\\u") ? hex_unit(inner->at + 2) : 0;
    if (high >= 0xDC00 || (low & 0xFC00) != 0xDC00)
        return REPLACEMENT;
    *inner = span_after(*inner, 6);
    return 0x10000 + ((high & 0x3FF) << 10) + (low & 0x3FF);
}

uint32_t jnode_take_character(struct span *inner) {
    uint32_t character = (unsigned char)inner->at[0];
    if (character == '\\')
        return take_escape(inner);
    size_t len = character < 0x80 ? 1 : text_decode(*inner, &character);
    *inner = span_after(*inner, MAX(len, (size_t)1));
    return len ? character : REPLACEMENT;
}

bool jnode_escaped_equals(const struct jnode *string, struct span text) {
    struct span inner = jnode_inner(string);
    while (inner.len && text.len) {
        uint32_t wanted;
        size_t len = text_decode(text, &wanted);
        if (len == 0 || jnode_take_character(&inner) != wanted)
            return false;
        text = span_after(text, len);
    }
    return inner.len == 0 && text.len == 0;
}

void jnode_add_text(struct buf *out, const struct jnode *string) {
    jnode_add_inner(out, jnode_inner(string));
}

void jnode_add_inner(struct buf *out, struct span inner) {
    while (inner.len) {
        const char *backslash = memchr(inner.at, '\\', inner.len);
        size_t plain = backslash ? (size_t)(backslash - inner.at) : inner.len;
        buf_add(out, span_head(inner, plain));
        inner = span_after(inner, plain);
        if (backslash)
            text_add_code_point(out, take_escape(&inner));
    }
}

const struct jnode *jnode_find(const struct jnode *object, struct span name) {
    JNODE_EACH_KEY(key, object)
        if (jnode_equals(key, name))
            return jnode_value(key);
    return NULL;
}

int jnode_index(const struct jnode *string, const char *const *names, size_t count) {
    if (!jnode_has_type(string, J_STRING))
        return NONE;
    if (string->escaped) {
        for (size_t i = 0; i < count; i++)
            if (jnode_is(string, names[i]))
                return (int)i;
        return NONE;
    }
    /* Names mostly differ within a letter or two, which is sooner than strlen returns. */
    struct span text = jnode_inner(string);
    for (size_t i = 0; i < count; i++) {
        if (names[i][0] != text.at[0] && text.len)
            continue;
        size_t same = 0;
        while (names[i][same] == text.at[same] && same < text.len)
            same++;
        if (same == text.len && !names[i][same])
            return (int)i;
    }
    return NONE;
}

const char *jnode_pick(const struct jnode *object, const char *const *names, size_t count,
                       const struct jnode **values) {
    const char *repeated = NULL;
    for (size_t i = 0; i < count; i++)
        values[i] = NULL;
    JNODE_EACH_KEY(key, object) {
        int index = jnode_index(key, names, count);
        if (index != NONE && values[index])
            repeated = names[index];
        else if (index != NONE)
            values[index] = jnode_value(key);
    }
    return repeated;
}

size_t jnode_length(const struct jnode *container) {
    size_t length = 0;
    JNODE_EACH(element, container)
        length++;
    JNODE_EACH_KEY(key, container)
        length++;
    return length;
}

double jnode_number(const struct jnode *number) {
    double value;
    return jnode_has_type(number, J_NUMBER) && span_to_double(jnode_raw(number), &value) ? value
                                                                                         : NAN;
}

int64_t jnode_count(const struct jnode *number) {
    const int64_t most = INT64_C(1) << 53;
    int64_t count;
    if (jnode_has_type(number, J_NUMBER) && span_to_count(jnode_raw(number), &count))
        return MIN(count, most);
    double value = jnode_number(number);
    return value >= 0 && value == floor(value) ? (int64_t)fmin(value, (double)most) : NONE;
}
