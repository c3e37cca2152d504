/* credentials.h: keeps the tokens of all upstreams fresh, on a thread of its own that exists only
 * if one has a credential other than a fixed key. Equal credentials share a token, across reloads
 * too. One thread makes, configures and frees it; any loop may claim from it, behind a short lock.
 */
#pragma once
#include "core/config/config.h"
#include "lib/net/io/loop.h"
#include "services/upstream/credentials/token.h"

struct credentials;

struct credentials *credentials_new(void); /* NULL without memory */
/* Starts the thread, if `config` needs it. A reload may still be refused after this. */
MUST_USE bool credentials_prepare(struct credentials *all, const struct config *config,
                                  struct error *error);
/* Begins to get its tokens, and lets go of those that it does not name. */
void credentials_configure(struct credentials *all, const struct config *config);
/* After the last claim has ended. Accepts NULL. */
void credentials_free(struct credentials *all);

/* One request's use of a token. It belongs to that request's loop. Zero it, and set the first four.
 */
struct token_claim {
    struct credentials *all;
    const struct config *config;
    const struct upstream *upstream;
    const struct credential *credential;
    struct token *token; /* held, once it has come */

    struct kept_token *kept;
    struct link waiting;
    struct loop *loop;
    struct task mail, *wake;
    bool is_mailed;
};

/* 1 once there is a token; IO_FAILED; or IO_WAIT, and then posts `wake`. */
int token_claim_poll(struct token_claim *claim, struct loop *loop, struct task *wake,
                     struct error *error);
/* `was_refused` has the token renewed now. Returns whether, after that refusal, a new claim may get
 * another token. */
bool token_claim_end(struct token_claim *claim, bool was_refused);
