/* accept.h: the checks that a whole answer must pass before the client gets it.
 * An accept owns all that it compiled, never changes, and may be used from any thread. */
#pragma once
#include "core/api/api.h"
#include "lib/base/error.h"
#include "lib/json/node.h"

struct accept_settings {
    bool json, finished, tool_calls;
    const char *schema_json, *regex, *not_regex; /* or NULL; borrowed only by accept_new */
};

struct accept;

/* The error starts with the key at fault: "schema: ", "regex: " or "not_regex: ". */
struct accept *accept_new(const struct accept_settings *settings, struct error *error);
void accept_free(struct accept *accept); /* accepts NULL */

/* Whether only JSON can pass. Accepts NULL. */
bool accept_needs_json(const struct accept *accept);

/* Every choice must pass; embeddings always do. The request and the reply are both of the
 * client's API. `why` names the check and the place, and quotes nothing of the answer. */
MUST_USE bool accept_check(const struct accept *accept, enum api api,
                           const struct jnode *request_body, const struct jnode *whole_reply,
                           struct error *why);

/* Adds the first choice's text, unescaped, without reasoning or refusals. */
void answer_add_text(enum api api, const struct jnode *whole_reply, struct buf *out);
/* The same for a string, or a list of parts. */
void content_add_text(const struct jnode *content, struct buf *out);
/* Adds the unescaped text of the newest user message that has any, or of the prompt: its first
 * `limit` bytes at most, not ending inside a character. */
void request_add_newest_user_text(enum api api, const struct jnode *body, size_t limit,
                                  struct buf *out);
