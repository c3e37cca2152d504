/* kept_items.h: lets Vercel's AI SDK move between providers. Unless told "store": false, it sends
 * an item_reference in place of each earlier message and piece of reasoning, which only the
 * provider that stored them could read. So those items of its answers stay in this node's cache for
 * a while, and go back in place of the references. Loop thread only. */
#pragma once
#include "call/call.h"

/* Whose items a call of Responses may keep and use, in its arena; or NULL if it does neither. */
const struct digest *kept_items_owner(const struct call *call, const struct jnode *request);
/* Writes the request with the items that are still here. False if there are none. */
bool kept_items_restore(const struct call *call, const struct digest *owner,
                        const struct jnode *request, struct buf *out);
/* Takes the answer's body, or its next whole events, before the client gets them. */
void kept_items_read_answer(const struct call *call, const struct digest *owner, struct span bytes);
