/* translate.h: serves a chat call from a Messages upstream. One thread at a time.
 * A translator owns a few hundred bytes of fixed state, and borrows nothing between calls.
 * Errors, as events or as bodies, are not translated here. Check `out->failed` after a reply. */
#pragma once
#include "core/api/request.h"

/* Writes the Messages request for a chat request that request_read accepted. False, with a reason
 * that quotes no prompt text, if meaning would be lost or `out` is too small. */
MUST_USE bool translate_request(const struct jnode *chat_body, const struct request_shape *shape,
                                struct buf *out, struct error *error);

struct translator;

/* For one stream. `unix_s` becomes `created`, which Messages lacks. NULL without memory. */
struct translator *translator_new(int64_t unix_s);
void translator_free(struct translator *t); /* accepts NULL */

/* Writes the chat events, none or several, that stand for one Messages event. message_stop gives
 * the finish reason, the usage-only chunk and [DONE]. */
void translate_event(struct translator *t, const struct jnode *messages_event, struct buf *out);
void translate_whole(const struct jnode *message, int64_t unix_s, struct buf *out);
