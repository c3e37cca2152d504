/* Compiles a tokenizer's pattern, which was written for another regex library. */
#include "core/tokens/encoding.h"

/* PCRE2's own \s also takes U+180E, which Unicode no longer counts as a space. */
#define SPACES "\\t-\\r\\x{85}\\p{Z}"

const char gpt2_pattern[] =
    "'(?:[sdmt]|ll|ve|re)| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";

/* False for a class inside a class, or an intersection, which PCRE2 would read as plain text. */
static bool respell(struct span pattern, struct buf *out) {
    bool in_class = false;
    while (pattern.len) {
        struct span unit = span_head(pattern, *pattern.at == '\\' ? 2 : 1);
        if (in_class && (span_is(unit, "[") || span_starts(pattern, "&&")))
            return false;
        if (span_is(unit, "\\s"))
            buf_add_text(out, in_class ? SPACES : "[" SPACES "]");
        else if (span_is(unit, "\\S") && !in_class)
            buf_add_text(out, "[^" SPACES "]");
        else
            buf_add(out, unit);
        in_class = span_is(unit, "[") || (in_class && !span_is(unit, "]"));
        pattern = span_after(pattern, unit.len);
    }
    return true;
}

static pcre2_code *compile(struct span pattern, struct error *error) {
    int problem;
    size_t offset;
    pcre2_code *code = pcre2_compile(
        (PCRE2_SPTR)pattern.at, pattern.len,
        PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &problem, &offset, NULL);
    if (code) {
        pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); /* where that fails, matching is only slower */
        return code;
    }
    PCRE2_UCHAR reason[256];
    pcre2_get_error_message(problem, reason, sizeof reason);
    return FAIL_NULL(error, "its Split pattern is not supported: %s", reason);
}

bool encoding_add_split(struct encoding *encoding, struct span pattern, bool drops_gaps,
                        struct error *error) {
    if (encoding->split_count == SPLITS_MAX)
        return FAIL(error, "it has more than %d pre-tokenizer steps", SPLITS_MAX);
    struct split *split = &encoding->splits[encoding->split_count++];
    split->drops_gaps = drops_gaps;
    if (!pattern.at)
        return true;
    struct buf respelled = buf_with_limit(64 * KIB);
    if (!respell(pattern, &respelled))
        error_format(error, "its Split pattern nests character classes, which is not supported");
    else if (respelled.failed)
        error_format(error, "its Split pattern is too long");
    else
        split->pattern = compile(buf_span(&respelled), error);
    buf_free(&respelled);
    return split->pattern;
}
