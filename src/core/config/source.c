#include "core/config/source.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/base/text.h"

/* U+FDD0 and U+FDD1, which Unicode sets aside for a program's internal use. */
#define MASKED_OPEN "\xEF\xB7\x90"
#define MASKED_CLOSE "\xEF\xB7\x91"

int source_line_at(struct span text, size_t offset) {
    int line = 1;
    for (size_t i = 0; i < MIN(offset, text.len); i++)
        line +=
            text.at[i] == '\n' || (text.at[i] == '\r' && !span_starts(span_after(text, i), "\r\n"));
    return line;
}

bool source_has_odd_space(struct span text) {
    static const char *const spaces[] = {"\u00A0", "\u200B", "\u202F", "\u3000"};
    for (size_t i = 0; i < COUNT(spaces); i++)
        if (span_contains(text, spaces[i]))
            return true;
    return false;
}

static bool check_encoding(struct span text, const char *file, struct error *error) {
    for (size_t at = 0; at < text.len;) {
        uint32_t c;
        size_t len = text_decode(span_after(text, at), &c);
        if (len == 0 || c == 0 || c == 0xFDD0 || c == 0xFDD1)
            return FAIL(error,
                        "%s:%d: this is not UTF-8, or UTF-16 with a byte order mark; save the file "
                        "as UTF-8",
                        file, source_line_at(text, at));
        at += len;
    }
    return true;
}

/* Each of the two below adds the rewriting of what `text` starts with, and returns the bytes that
 * it took, or 0. */
static size_t mask_variable(struct buf *out, struct span text) {
    if (!span_starts(text, "${"))
        return 0;
    size_t end = 2;
    while (end < text.len && !strchr("{}[],\"' \t\r\n", text.at[end]))
        end++;
    if (!span_starts(span_after(text, end), "}"))
        return 0;
    buf_printf(out, "$" MASKED_OPEN "%.*s" MASKED_CLOSE, (int)end - 2, text.at + 2);
    return end + 1;
}

static uint32_t escaped_unit(struct span text) {
    char digits[5] = {0};
    if (text.len < 6 || !span_starts(text, "\\u"))
        return 0;
    memcpy(digits, text.at + 2, 4);
    return (uint32_t)strtoul(digits, NULL, 16);
}

/* JSON writes an emoji as two \u escapes, which YAML does not allow. */
static size_t join_json_escapes(struct buf *out, struct span text) {
    if (span_starts(text, "\\\\")) {
        buf_add(out, span_head(text, 2));
        return 2;
    }
    uint32_t high = escaped_unit(text), low = escaped_unit(span_after(text, 6));
    if ((high & 0xFC00) != 0xD800 || (low & 0xFC00) != 0xDC00)
        return 0;
    buf_printf(out, "\\U%08X", 0x10000 + ((high & 0x3FF) << 10) + (low & 0x3FF));
    return 12;
}

static void rewrite(struct buf *out, struct span text) {
    while (text_skip_bom(text).len < text.len)
        text = text_skip_bom(text);
    bool is_json = span_starts(span_trim(text), "{");
    while (text.len) {
        size_t taken = mask_variable(out, text);
        if (!taken && is_json)
            taken = join_json_escapes(out, text);
        if (!taken)
            buf_add_char(out, text.at[0]);
        text = span_after(text, MAX(taken, (size_t)1));
    }
}

bool source_prepare(struct span bytes, const char *file, struct buf *out, struct error *error) {
    struct buf utf8 = buf_with_limit(out->limit);
    (text_is_utf16(bytes) ? text_add_from_utf16 : buf_add)(&utf8, bytes);
    bool ok = !utf8.failed && check_encoding(buf_span(&utf8), file, error);
    if (ok)
        rewrite(out, buf_span(&utf8));
    if (utf8.failed || out->failed)
        ok = FAIL(error, "%s: the file is too large", file);
    buf_free(&utf8);
    return ok;
}

size_t source_unmask(char *scalar, size_t len) {
    size_t kept = 0;
    for (size_t at = 0; at < len; at++) {
        struct span rest = {scalar + at, len - at};
        bool opens = span_starts(rest, MASKED_OPEN), closes = span_starts(rest, MASKED_CLOSE);
        scalar[kept++] = opens ? '{' : closes ? '}' : scalar[at];
        at += opens || closes ? 2 : 0;
    }
    return kept;
}

static bool fail_unset(const char *name, struct error *error) {
    /* A near name is worth a mention only if it is very near: most environments are crowded. */
    enum { SLIP_MAX = 2 };
    for (char **entry = environ; *entry; entry++) {
        char other[IDENTIFIER_MAX + 1];
        snprintf(other, sizeof other, "%.*s", (int)strcspn(*entry, "="), *entry);
        struct spelling spelling = {.word = span_of(name)};
        spelling_offer(&spelling, other);
        if (spelling.best && spelling.distance <= SLIP_MAX)
            return FAIL(error, "the environment variable ${%s} is not set; did you mean ${%s}?",
                        name, other);
    }
    return FAIL(error, "the environment variable ${%s} is not set", name);
}

/* Takes "NAME}" off the front of `rest`, and adds that variable's value. */
static bool expand_variable(struct span *rest, struct buf *out, struct error *error) {
    char name[IDENTIFIER_MAX + 1] = {0};
    size_t len = 0;
    for (; len < MIN(rest->len, sizeof name - 1); len++) {
        if (!isalnum((unsigned char)rest->at[len]) && rest->at[len] != '_')
            break;
        name[len] = rest->at[len];
    }
    if (len == 0 || !span_starts(span_after(*rest, len), "}"))
        return FAIL(error, "write a variable as ${NAME}, with letters, digits and _ only and no "
                           "default; write $${ for a literal ${");
    *rest = span_after(*rest, len + 1);
    const char *value = getenv(name);
    if (!value)
        return fail_unset(name, error);
    if (!text_is_utf8(span_of(value)))
        return FAIL(error, "the environment variable ${%s} is not UTF-8", name);
    buf_add_text(out, value);
    return true;
}

bool source_expand(struct span scalar, struct buf *out, struct error *error) {
    while (scalar.len) {
        if (span_starts(scalar, "$${")) {
            buf_add_text(out, "${");
            scalar = span_after(scalar, 3);
        } else if (span_starts(scalar, "${")) {
            scalar = span_after(scalar, 2);
            if (!expand_variable(&scalar, out, error))
                return false;
        } else {
            buf_add_char(out, scalar.at[0]);
            scalar = span_after(scalar, 1);
        }
    }
    return !out->failed || FAIL(error, "the value is too long");
}
