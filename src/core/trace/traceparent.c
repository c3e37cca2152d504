#include "core/trace/traceparent.h"

#include <ctype.h>

#include "lib/base/random.h"

static bool is_hex(struct span s, size_t len) {
    for (size_t i = 0; i < s.len; i++)
        if (!isxdigit((unsigned char)s.at[i]))
            return false;
    return s.len == len;
}

static bool is_id(struct span s, size_t len) {
    return is_hex(s, len) && memcmp(s.at, "00000000000000000000000000000000", len) != 0;
}

struct trace_id trace_id_of(struct span digits) {
    struct trace_id id = {""};
    if (is_id(digits, sizeof id.text - 1))
        span_lower(digits, id.text);
    return id;
}

bool trace_is_picked(int64_t call_id, double share) {
    return random_unit(&(struct random){~(uint64_t)call_id}) < share;
}

bool traceparent_parse(struct span text, struct traceparent *out) {
    enum { FIRST_VERSION_LEN = 55 }; /* a later version may add fields */
    struct span rest = text, version = span_cut(&rest, '-');
    out->trace_id = span_cut(&rest, '-');
    out->span_id = span_cut(&rest, '-');
    struct span flags = span_cut(&rest, '-');
    if (!is_hex(version, 2) || span_is_nocase(version, "ff") || !is_id(out->trace_id, 32) ||
        !is_id(out->span_id, 16) || !is_hex(flags, 2) ||
        (span_is(version, "00") && text.len != FIRST_VERSION_LEN))
        return false;
    out->sampled = strchr("13579bdf", tolower((unsigned char)flags.at[1])) != NULL;
    return true;
}
