/* renewal.h: one try at getting a credential's token, under its timeout. It reads files, so it
 * belongs on a background loop. It lives in its owner, zeroed, and borrows the credential. */
#pragma once
#include "lib/net/http/post.h"
#include "services/upstream/credentials/token.h"
#include "services/upstream/credentials/token_command.h"

struct renewal {
    int64_t started_at; /* 0 unless it is open */
    int64_t ask_again_at;
    struct post post;
    struct token_command command;
    struct buf text; /* a request's body, or a command's output */
};

/* Starts it, or carries it on. False while it is open: call again when `wake` runs, and by
 * `ask_again_at`. Then it gives a token, or NULL and the reason, and must be closed. */
bool renewal_advance(struct renewal *renewal, const struct credential *credential,
                     struct pool *pool, struct task *wake, struct token **token,
                     struct error *error);
void renewal_close(struct renewal *renewal);
