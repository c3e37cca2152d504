#include "core/api/answer/sent_log.h"

/* An entry is an ASCII byte, or one of these and a payload. Text is kept in UTF-16 units, as a
 * stream may be cut between the halves of an escaped pair. */
enum { ENTRY_UNIT = 0x80, ENTRY_CHANNEL, ENTRY_MARK };

void sent_log_rewind(struct sent_log *sent_log) {
    sent_log->at = 0;
    sent_log->channel = CHANNEL_NONE;
}

void sent_log_cut(struct sent_log *sent_log, size_t len) {
    sent_log->record.len = MIN(sent_log->record.len, len);
    sent_log->at = MIN(sent_log->at, len);
}

static bool put(struct sent_log *sent_log, const uint8_t *bytes, size_t len) {
    struct span entry = {(const char *)bytes, len};
    if (!sent_log_is_behind(sent_log)) {
        buf_add(&sent_log->record, entry);
        sent_log->at = sent_log->record.len;
        return true;
    }
    if (!span_equal(span_head(span_after(buf_span(&sent_log->record), sent_log->at), len), entry))
        return false;
    sent_log->at += len;
    return true;
}

bool sent_log_put_mark(struct sent_log *sent_log, uint64_t mark) {
    uint8_t entry[1 + sizeof mark] = {ENTRY_MARK};
    memcpy(entry + 1, &mark, sizeof mark);
    return put(sent_log, entry, sizeof entry);
}

static bool put_unit(struct sent_log *sent_log, uint32_t unit) {
    uint8_t entry[] = {ENTRY_UNIT, (uint8_t)(unit >> 8), (uint8_t)unit};
    return unit < ENTRY_UNIT ? put(sent_log, entry + 2, 1) : put(sent_log, entry, sizeof entry);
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

bool sent_log_put_text(struct sent_log *sent_log, enum channel channel, const struct jnode *string,
                       struct remainder *rest) {
    struct span escaped = jnode_inner(string);
    *rest = (struct remainder){.escaped = escaped};
    if (escaped.len == 0)
        return true;
    if (sent_log->channel != channel &&
        !put(sent_log, (uint8_t[]){ENTRY_CHANNEL, (uint8_t)channel}, 2))
        return false;
    sent_log->channel = channel;
    while (escaped.len) {
        uint32_t units[2];
        take_units(&escaped, units);
        bool is_repeat = sent_log_is_behind(sent_log);
        if (!put_unit(sent_log, units[0]))
            return false;
        if (is_repeat)
            *rest = (struct remainder){escaped, sent_log_is_behind(sent_log) ? 0 : units[1], true};
        if (units[1] && !put_unit(sent_log, units[1]))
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
