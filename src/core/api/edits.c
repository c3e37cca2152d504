#include "core/api/edits.h"

#include <ctype.h>

/* An error may quote the whole request, but says what is wrong first. */
#define SEARCHED_BYTES (2 * KIB)
enum { WORDS_MAX = 20, MEMBERS_SEARCHED = 64 };

#define ALL_EFFORTS (((1U << EFFORT_COUNT) - 1) << EDIT_EFFORT_SHIFT)

#define ALL_THINKING                                                                               \
    (EDIT_BIT(EDIT_EFFORT) | EDIT_BIT(EDIT_THINKING_BUDGET) | EDIT_BIT(EDIT_THINKING_OFF))

/* By which an error names each. */
static const char *const words[EDIT_KINDS][WORDS_MAX] = {
    [EDIT_USAGE] = {"stream_options", "include_usage"},
    [EDIT_STREAM] = {"stream", "streaming"},
    [EDIT_CACHE_KEY] = {"prompt_cache_key"},
    [EDIT_CACHE_MARKS] = {"cache_control"},
    [EDIT_EFFORT] = {"reasoning_effort", "effort", "output_config", "reasoning", "thinking_level",
                     "think"},
    [EDIT_THINKING_BUDGET] = {"thinking_token_budget", "thinking_budget", "budget_tokens",
                              "reasoning_budget", "reasoning"},
    [EDIT_THINKING_OFF] = {"thinking", "enable_thinking", "reasoning", "thinking_budget"},
    [EDIT_SIGNED_THINKING] = {"signature", "block_binding", "prefix_mismatch_behavior",
                              "thought_signature", "invalid_encrypted_content", "decrypted"},
    [EDIT_PRIORITY] = {"priority"},
    [EDIT_FLEX] = {"service_tier", "servicetier", "flex"},
    [EDIT_HINTS] = {"temperature",
                    "top_p",
                    "top_k",
                    "topp",
                    "topk",
                    "seed",
                    "penalty",
                    "frequency_penalty",
                    "presence_penalty",
                    "user_id",
                    "verbosity",
                    "service_tier",
                    "prompt_cache_key",
                    "cache_control",
                    "cachepoint",
                    "prompt_cache_breakpoint",
                    "strict",
                    "thinking",
                    "summary",
                    "include"},
    [EDIT_CAP] = {"max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens"},
    [EDIT_SALT] = {"cache_salt"},
    [EDIT_INSTRUCTIONS] = {"system", "instructions"},
    [EDIT_TOOLS] = {"tool_choice"},
};

static bool is_in_a_word(char c) {
    return isalnum((unsigned char)c) || c == '_';
}

static bool has_word(struct span text, struct span word) {
    for (size_t at = 0; word.len && at + word.len <= text.len; at++)
        if ((at == 0 || !is_in_a_word(text.at[at - 1])) &&
            span_equal_nocase((struct span){text.at + at, word.len}, word) &&
            (at + word.len == text.len || !is_in_a_word(text.at[at + word.len])))
            return true;
    return false;
}

static unsigned edits_named(unsigned made, struct span text) {
    unsigned named = 0;
    for (int edit = 0; edit < EDIT_KINDS; edit++)
        for (size_t i = 0; made & EDIT_BIT(edit) && i < WORDS_MAX; i++)
            named |= has_word(text, span_of(words[edit][i])) ? EDIT_BIT(edit) : 0;
    /* Ollama ignores the new name, so that is tried only if the error asks for it. */
    if (has_word(text, SPAN("max_completion_tokens")))
        named |= made & EDIT_BIT(EDIT_CAP_NAME);
    return named;
}

/* Nearly every error has the word "model". */
static bool names_callers_member(unsigned made, const struct provider_error *error,
                                 const struct jnode *request) {
    struct span message = span_head(jnode_inner(error->message), SEARCHED_BYTES);
    size_t searched = 0;
    JNODE_EACH_KEY(key, request) {
        struct span name = jnode_inner(key);
        if (searched++ < MEMBERS_SEARCHED && !span_is(name, "model") && !span_is(name, "stream") &&
            has_word(message, name) && !edits_named(made, name))
            return true;
    }
    return error->param && !edits_named(made, jnode_inner(error->param));
}

/* An error that lists the efforts that would do rules the others out. */
static unsigned efforts_refused(unsigned made, struct span text) {
    unsigned listed = 0, own = made & ALL_EFFORTS;
    for (int effort = 0; effort < EFFORT_COUNT; effort++)
        listed |= has_word(text, span_of(effort_names[effort])) ? EDIT_EFFORT_BIT(effort) : 0;
    return __builtin_popcount(listed & ~own) >= 2      ? (ALL_EFFORTS & ~listed) | own
           : listed & own || made & EDITS_MEET_CALLERS ? own
                                                       : EDIT_BIT(EDIT_EFFORT);
}

/* It finds fault with the request's form, as a strict server does with a member that it lacks. */
static bool is_vague(const struct provider_error *error) {
    static const char *const signs[] = {"unknown",    "unrecognized", "unsupported", "unexpected",
                                        "extra",      "additional",   "permitted",   "allowed",
                                        "validation", "parameter",    "argument",    "request"};
    struct span message = span_head(jnode_inner(error->message), SEARCHED_BYTES);
    bool is = error->status == 422 || !message.len;
    for (size_t i = 0; i < COUNT(signs) && !is; i++)
        is = has_word(message, span_of(signs[i]));
    return is;
}

struct blame edits_blame(unsigned made, unsigned trusted, const struct provider_error *error,
                         struct span text, const struct jnode *request) {
    text = span_head(text, SEARCHED_BYTES);
    unsigned named = edits_named(made, text), without = named & EDITS_OPTIONAL;
    bool names_callers = names_callers_member(made, error, request);
    if (without & EDIT_BIT(EDIT_SIGNED_THINKING)) /* it is about this history, not the model */
        return (struct blame){true, EDIT_BIT(EDIT_SIGNED_THINKING), false};
    if (without & EDIT_BIT(EDIT_USAGE)) /* which cannot be named without the word "stream" */
        without &= ~EDIT_BIT(EDIT_STREAM);
    if (without & EDIT_BIT(EDIT_FLEX)) /* a tier is among the hints only if the caller chose it */
        without &= ~EDIT_BIT(EDIT_HINTS);
    if (without & EDIT_BIT(EDIT_EFFORT))
        without = (without & ~EDIT_BIT(EDIT_EFFORT)) | efforts_refused(made, text);
    bool is_for_all = !names_callers && !(made & EDITS_MEET_CALLERS && named & ALL_THINKING);
    if (without || (named && !names_callers))
        return (struct blame){true, without, without && is_for_all};
    unsigned doubted = made & EDITS_OPTIONAL & ~trusted & ~EDIT_BIT(EDIT_CAP_NAME) &
                       ~EDIT_BIT(EDIT_SIGNED_THINKING);
    doubted = is_vague(error) && !names_callers ? doubted : 0;
    if (doubted & EDIT_BIT(EDIT_EFFORT))
        doubted = (doubted & ~EDIT_BIT(EDIT_EFFORT)) | efforts_refused(made, SPAN(""));
    return (struct blame){doubted || made & EDIT_BIT(EDIT_TRANSLATION), doubted, false};
}
