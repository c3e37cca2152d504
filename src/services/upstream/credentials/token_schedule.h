/* token_schedule.h: when a token is renewed, and until when it is used. Pure: the time is passed
 * in, and the caller does the locking. A zeroed schedule has no token, and is due. */
#pragma once
#include "lib/base/clock.h"

struct token_schedule {
    int64_t due, usable_until;
    int64_t tried_at;      /* when the last try ended */
    int64_t next_doubt_at; /* a refusal before this brings no renewal */
    int failures;          /* in a row */
    bool is_doubted;       /* the upstream has refused it, and its renewal is awaited */
};

enum token_use { TOKEN_USE, TOKEN_AWAIT, TOKEN_LACKING };

/* `lifetime_ms` counts from `asked_at`. If that is NONE, it is renewed after `interval_ms`. */
void token_schedule_got(struct token_schedule *s, int64_t asked_at, int64_t lifetime_ms,
                        int64_t interval_ms, int64_t now);
void token_schedule_failed(struct token_schedule *s, int64_t now);
/* These two may bring `due` forward. */
void token_schedule_refused(struct token_schedule *s, int64_t now);
enum token_use token_schedule_ask(struct token_schedule *s, int64_t now);
