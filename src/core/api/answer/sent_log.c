#include "core/api/answer/sent_log.h"

/* An entry is an ASCII byte, or one of these and a payload. Text is kept in UTF-16 units, as a
 * stream may be cut between the halves of an escaped pair. */
enum { ENTRY_UNIT = 0x80, ENTRY_CHANNEL, ENTRY_MARK };

void tape_rewind(struct tape *tape) {
    tape->at = 0;
    tape->channel = CHANNEL_NONE;
}

void tape_cut(struct tape *tape, size_t len) {
    tape->record.len = MIN(tape->record.len, len);
    tape->at = MIN(tape->at, len);
}

static bool put(struct tape *tape, const uint8_t *bytes, size_t len) {
    struct span entry = {(const char *)bytes, len};
    if (!tape_is_behind(tape)) {
        buf_add(&tape->record, entry);
        tape->at = tape->record.len;
        return true;
    }
    if (!span_equal(span_head(span_after(buf_span(&tape->record), tape->at), len), entry))
        return false;
    tape->at += len;
    return true;
}

bool tape_put_mark(struct tape *tape, uint64_t mark) {
    uint8_t entry[1 + sizeof mark] = {ENTRY_MARK};
    memcpy(entry + 1, &mark, sizeof mark);
    return put(tape, entry, sizeof entry);
}

static bool put_unit(struct tape *tape, uint32_t unit) {
    uint8_t entry[] = {ENTRY_UNIT, (uint8_t)(unit >> 8), (uint8_t)unit};
    return unit < ENTRY_UNIT ? put(tape, entry + 2, 1) : put(tape, entry, sizeof entry);
}

/* Gives one unit, or two for a character beyond them that was not escaped. */
static void take_units(struct span *escaped, uint32_t units[2]) {
    units[0] = units[1] = 0;
    if (span_starts(*escaped, "\\u")) {
        for (const char *digit = escaped->at + 2; digit < escaped->at + 6; digit++)
            units[0] = units[0] * 16 + (uint32_t)(*digit & 15) + (*digit > '9' ? 9 : 0);
        *escaped = span_after(*escaped, 6);
        return;
    }
    uint32_t c = jnode_take_character(escaped);
    units[0] = c > 0xFFFF ? 0xD800 + ((c - 0x10000) >> 10) : c;
    units[1] = c > 0xFFFF ? 0xDC00 + (c & 0x3FF) : 0;
}

bool tape_put_text(struct tape *tape, enum channel channel, const struct jnode *string,
                   struct remainder *rest) {
    struct span escaped = jnode_inner(string);
    *rest = (struct remainder){.escaped = escaped};
    if (escaped.len == 0)
        return true;
    if (tape->channel != channel && !put(tape, (uint8_t[]){ENTRY_CHANNEL, (uint8_t)channel}, 2))
        return false;
    tape->channel = channel;
    while (escaped.len) {
        uint32_t units[2];
        take_units(&escaped, units);
        bool is_repeat = tape_is_behind(tape);
        if (!put_unit(tape, units[0]))
            return false;
        if (is_repeat)
            *rest = (struct remainder){escaped, tape_is_behind(tape) ? 0 : units[1], true};
        if (units[1] && !put_unit(tape, units[1]))
            return false;
    }
    return true;
}

void remainder_write(const struct remainder *rest, struct buf *out) {
    buf_add_char(out, '"');
    if (rest->low_surrogate)
        buf_printf(out, "\\u%04x", rest->low_surrogate);
    buf_add(out, rest->escaped);
    buf_add_char(out, '"');
}
