/* token_clock.h: the first-token clock. A first token shows that the engine has taken a prompt in,
 * as an ACK does in TCP. So limiting the prompts that still await one keeps the engine's own queue
 * short, whatever its batch size. Pure; times are nanoseconds. */
#pragma once
#include "lib/base/clock.h"

enum { PROMPT_SIZES = 12 };

/* The quickest first token seen for each size of prompt. Zeroed, it knows nothing. */
struct unloaded {
    struct {
        int64_t load, ttft, seen_at;
    } sizes[PROMPT_SIZES];
};

/* What a prompt weighs. The constant part keeps a crowd of tiny ones from counting as nothing. */
static inline int64_t prompt_load(int64_t input_tokens) {
    return input_tokens + 256;
}

/* `was_alone`: no other prompt was waiting, so an old record may be replaced by a worse. */
void unloaded_note(struct unloaded *unloaded, int64_t load, int64_t ttft, bool was_alone,
                   int64_t now);
/* NONE until a first token has been seen. */
int64_t unloaded_ttft(const struct unloaded *unloaded, int64_t load);

struct first_token {
    int64_t taken_in; /* the load that had its first token during this wait, its own included */
    int64_t ttft, unloaded_ttft;
};

/* The new window: the load that the engine takes in within `allowance` more than unloaded. */
int64_t window_adjust(int64_t window, const struct first_token *seen, int64_t allowance);
