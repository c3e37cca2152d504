/* text.h: UTF-8, and making other people's text safe to show. Pure functions. */
#pragma once
#include "lib/base/buf.h"

bool text_is_utf8(struct span s);
/* Reads one character and returns its length, or 0 if `s` does not start with a valid one. */
size_t text_decode(struct span s, uint32_t *code_point);
void text_add_code_point(struct buf *out, uint32_t code_point);
/* At most `limit` bytes, not ending inside a character. */
struct span text_clip(struct span s, size_t limit);
/* Fit to be a name or id: 1 to IDENTIFIER_MAX bytes of UTF-8, with no ASCII control character. */
bool text_is_identifier(struct span s);
/* A control character, line separator or direction override. */
bool text_moves_the_cursor(uint32_t c);
/* Adds `s` for a terminal: controls, direction overrides and stray bytes become escapes. */
void text_add_printable(struct buf *out, struct span s);
/* Columns that printable text takes in a terminal. */
size_t text_width(struct span s);

/* Without the UTF-8 byte order mark that editors on Windows put first. */
static inline struct span text_skip_bom(struct span s) {
    return span_after(s, span_starts(s, "\xEF\xBB\xBF") ? 3 : 0);
}

/* Whether a byte order mark says so. */
static inline bool text_is_utf16(struct span s) {
    return span_starts(s, "\xFF\xFE") || span_starts(s, "\xFE\xFF");
}

/* Adds such text as UTF-8. At a fault it stops with a NUL, for a reader to refuse by its line. */
void text_add_from_utf16(struct buf *out, struct span s);

/* Adds `s`, with %XX for each byte that is in `reserved` or is not printable ASCII. */
void text_add_percent_encoded(struct buf *out, struct span s, const char *reserved);
/* For a part of a URL: leaves only letters, digits and "-._~". */
#define URL_RESERVED " !\"#$%&'()*+,/:;<=>?@[\\]^`{|}"
/* Takes one byte off the front of percent-encoded text that is not empty. A stray '%' stays. */
char text_take_percent_decoded(struct span *encoded);

/* Finds the likeliest intended spelling: offer each candidate, then read `best` (NULL if none is
 * near). Borrows the word and the candidates. */
struct spelling {
    struct span word;
    const char *best;
    size_t distance;
};
void spelling_offer(struct spelling *spelling, const char *candidate);
