#include "lib/json/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum { HEAP_LIMIT_KIB = 32 * 1024, MATCH_LIMIT = 50 * 1000 * 1000, BYTES_PER_STEP = 8 };

/* A struct regex is a pcre2_code, under a name that needs no header of PCRE2's. */
struct regex *regex_compile(struct span pattern, unsigned flags, struct error *error) {
    uint32_t options = PCRE2_UTF | PCRE2_MATCH_INVALID_UTF | PCRE2_DOLLAR_ENDONLY |
                       PCRE2_NEVER_BACKSLASH_C | PCRE2_AUTO_CALLOUT |
                       (flags & REGEX_ECMA_ESCAPES ? PCRE2_ALT_BSUX : 0);
    int problem;
    PCRE2_SIZE offset;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)pattern.at, pattern.len, options, &problem, &offset, NULL);
    if (!code) {
        PCRE2_UCHAR words[128];
        pcre2_get_error_message(problem, words, sizeof words);
        return FAIL_NULL(error, "%s, at offset %zu", (const char *)words, offset);
    }
    if (!(flags & REGEX_USED_ONCE)) /* where this fails, the interpreter serves */
        pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
    return (struct regex *)code;
}

void regex_free(struct regex *regex) {
    pcre2_code_free((pcre2_code *)regex);
}

struct progress {
    int64_t *work;
    size_t position;
};

/* PCRE2's match limit starts anew at each position in the text, and misses runs of one character,
 * so alone it lets a search take quadratic time. This is called before each item of the pattern. */
static int count_step(pcre2_callout_block *block, void *data) {
    struct progress *p = data;
    size_t now = block->current_position;
    *p->work -= 1 + (int64_t)((MAX(now, p->position) - MIN(now, p->position)) / BYTES_PER_STEP);
    p->position = now;
    return *p->work < 0 ? PCRE2_ERROR_CALLOUT : 0;
}

enum regex_result regex_search(const struct regex *regex, struct span text, int64_t *work) {
    const pcre2_code *code = (const pcre2_code *)regex;
    struct progress progress = {.work = work};
    pcre2_match_data *match = pcre2_match_data_create(1, NULL);
    pcre2_match_context *context = pcre2_match_context_create(NULL);
    int result = PCRE2_ERROR_NOMEMORY;
    if (match && context) {
        PCRE2_SPTR subject = (PCRE2_SPTR)(text.at ? text.at : "");
        pcre2_set_callout(context, count_step, &progress);
        pcre2_set_match_limit(context, MATCH_LIMIT);
        pcre2_set_heap_limit(context, HEAP_LIMIT_KIB);
        result = pcre2_match(code, subject, text.len, 0, 0, match, context);
        if (result == PCRE2_ERROR_JIT_STACKLIMIT)
            result = pcre2_match(code, subject, text.len, 0, PCRE2_NO_JIT, match, context);
    }
    pcre2_match_context_free(context);
    pcre2_match_data_free(match);
    return result >= 0                     ? REGEX_FOUND
           : result == PCRE2_ERROR_NOMATCH ? REGEX_NOT_FOUND
                                           : REGEX_GAVE_UP;
}
