#include "lib/base/text.h"

#include <ctype.h>
#include <iconv.h>
#include <stdlib.h>
#include <utf8proc.h>

size_t text_decode(struct span s, uint32_t *code_point) {
    utf8proc_int32_t decoded = 0;
    utf8proc_ssize_t len = utf8proc_iterate((const utf8proc_uint8_t *)s.at,
                                            (utf8proc_ssize_t)MIN(s.len, (size_t)4), &decoded);
    *code_point = (uint32_t)decoded;
    return len > 0 ? (size_t)len : 0;
}

/* Whether `byte` may not follow the three before it. Free of branches, so that loops vectorize. */
static inline uint8_t misplaced(uint8_t third, uint8_t second, uint8_t first, uint8_t byte) {
    uint8_t must_continue = (first >= 0xC0) | (second >= 0xE0) | (third >= 0xF0);
    uint8_t continues = (byte & 0xC0) == 0x80;
    uint8_t never_valid = ((byte & 0xFE) == 0xC0) | (byte > 0xF4);
    uint8_t overlong = ((first == 0xE0) & (byte < 0xA0)) | ((first == 0xF0) & (byte < 0x90));
    uint8_t out_of_range = ((first == 0xED) & (byte > 0x9F)) | ((first == 0xF4) & (byte > 0x8F));
    return (must_continue ^ continues) | never_valid | overlong | out_of_range;
}

static uint8_t byte_or_zero(struct span s, size_t index) {
    return index < s.len ? (uint8_t)s.at[index] : 0; /* an index before the start wraps around */
}

static uint8_t misplaced_at(struct span s, size_t i) {
    return misplaced(byte_or_zero(s, i - 3), byte_or_zero(s, i - 2), byte_or_zero(s, i - 1),
                     byte_or_zero(s, i));
}

enum { BLOCK = 64, BEFORE = 3 };

/* With the bytes before it, which may begin a character that it should end. */
static inline bool block_is_ascii(const uint8_t *at) {
    typedef uint64_t pair __attribute__((vector_size(16)));
    pair any, next;
    memcpy(&any, at - BEFORE, sizeof any);
#pragma GCC unroll 4
    for (size_t i = 0; i < BLOCK; i += sizeof next) {
        memcpy(&next, at + i, sizeof next);
        any |= next;
    }
    return !((any[0] | any[1]) & UINT64_C(0x8080808080808080));
}

WIDE_VECTORS bool text_is_utf8(struct span s) {
    uint8_t lanes[BLOCK] = {0}; /* joined only at the end, which is the slow step */
    uint8_t bad = misplaced_at(s, 0) | misplaced_at(s, 1) | misplaced_at(s, 2);
    size_t i = BEFORE;
    for (; s.len >= BEFORE + BLOCK && i < s.len; i += BLOCK) {
        i = MIN(i, s.len - BLOCK); /* the last may overlap */
        if (block_is_ascii((const uint8_t *)s.at + i))
            continue;
        const uint8_t *at = (const uint8_t *)s.at + i - BEFORE;
        for (size_t j = 0; j < sizeof lanes; j++)
            lanes[j] |= misplaced(at[j], at[j + 1], at[j + 2], at[j + 3]);
    }
    for (size_t j = 0; j < sizeof lanes; j++)
        bad |= lanes[j];
    for (; i <= s.len; i++) /* one past the end catches a character that was cut short */
        bad |= misplaced_at(s, i);
    return !bad;
}

void text_add_code_point(struct buf *out, uint32_t code_point) {
    utf8proc_uint8_t bytes[4];
    size_t len = (size_t)utf8proc_encode_char((utf8proc_int32_t)code_point, bytes);
    buf_add(out, (struct span){(const char *)bytes, len});
}

struct span text_clip(struct span s, size_t limit) {
    if (s.len <= limit)
        return s;
    while (limit && (s.at[limit] & 0xC0) == 0x80)
        limit--;
    return span_head(s, limit);
}

bool text_is_identifier(struct span s) {
    if (s.len == 0 || s.len > IDENTIFIER_MAX)
        return false;
    unsigned char seen = 0;
    for (size_t i = 0; i < s.len; i++) {
        unsigned char c = (unsigned char)s.at[i];
        if (c < 0x20 || c == 0x7F)
            return false;
        seen |= c;
    }
    return seen < 0x80 || text_is_utf8(s);
}

bool text_moves_the_cursor(uint32_t c) {
    return c < 0x20 || (c >= 0x7F && c <= 0x9F) || (c >= 0x2028 && c <= 0x202E) ||
           (c >= 0x2066 && c <= 0x2069);
}

void text_add_printable(struct buf *out, struct span s) {
    while (s.len) {
        uint32_t c;
        size_t len = text_decode(s, &c);
        if (len == 0 || (len == 1 && text_moves_the_cursor(c)))
            buf_printf(out, "\\x%02x", (unsigned char)s.at[0]);
        else if (text_moves_the_cursor(c))
            buf_printf(out, "\\u%04x", c);
        else
            buf_add(out, span_head(s, len));
        s = span_after(s, MAX(len, (size_t)1));
    }
}

size_t text_width(struct span s) {
    size_t width = 0;
    while (s.len) {
        uint32_t c;
        size_t len = text_decode(s, &c);
        width += len ? (size_t)utf8proc_charwidth((utf8proc_int32_t)c) : 1;
        s = span_after(s, MAX(len, (size_t)1));
    }
    return width;
}

void text_add_from_utf16(struct buf *out, struct span s) {
    size_t room = s.len / 2 * 3;
    char *from = (char *)s.at, *to = buf_reserve(out, room + 1);
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1) {
        out->failed = true;
        return;
    }
    if (to && iconv(converter, &from, &s.len, &to, &room) == (size_t)-1)
        *to++ = '\0';
    out->len = to ? (size_t)(to - out->data) : out->len;
    iconv_close(converter);
}

void text_add_percent_encoded(struct buf *out, struct span s, const char *reserved) {
    while (s.len) {
        size_t plain = 0;
        while (plain < s.len && s.at[plain] >= ' ' && s.at[plain] <= '~' &&
               !(*reserved && strchr(reserved, s.at[plain])))
            plain++;
        buf_add(out, span_head(s, plain));
        if (plain < s.len)
            buf_printf(out, "%%%02X", (unsigned char)s.at[plain]);
        s = span_after(s, plain + 1);
    }
}

char text_take_percent_decoded(struct span *encoded) {
    const char *at = encoded->at;
    bool is_escape = at[0] == '%' && encoded->len > 2 && isxdigit((unsigned char)at[1]) &&
                     isxdigit((unsigned char)at[2]);
    *encoded = span_after(*encoded, is_escape ? 3 : 1);
    return (char)(is_escape ? strtol((char[]){at[1], at[2], '\0'}, NULL, 16) : at[0]);
}

enum { SPELLING_MAX = 64 };

static bool same_letter(char a, char b) {
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Edits between two words, counting a swap of neighbours as one. */
static size_t edit_distance(struct span a, struct span b) {
    uint8_t cost[SPELLING_MAX + 1][SPELLING_MAX + 1];
    for (size_t i = 0; i <= a.len; i++) {
        for (size_t j = 0; j <= b.len; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = (uint8_t)(i + j);
                continue;
            }
            int best = cost[i - 1][j - 1] + !same_letter(a.at[i - 1], b.at[j - 1]);
            best = MIN(best, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a.at[i - 1] == b.at[j - 2] && a.at[i - 2] == b.at[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)best;
        }
    }
    return cost[a.len][b.len];
}

void spelling_offer(struct spelling *spelling, const char *candidate) {
    struct span word = span_head(spelling->word, SPELLING_MAX);
    struct span other = span_head(span_of(candidate), SPELLING_MAX);
    size_t distance = edit_distance(word, other);
    bool near = distance * 2 <= MAX(word.len, other.len);
    if (near && (!spelling->best || distance < spelling->distance)) {
        spelling->best = candidate;
        spelling->distance = distance;
    }
}
