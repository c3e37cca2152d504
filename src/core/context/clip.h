/* clip.h: shortens text to a number of tokens. Pure functions. */
#pragma once
#include "core/context/rewrite.h"
#include "core/tokens/counter.h"

#define CLIP_MARK "\n[truncated]"

/* A start of `text` that takes at most `room` hundredths of a token, and nearly that. It ends
 * between words, and never inside a number. */
struct span clip_text(const struct counter *counter, struct span text, int64_t room);
/* Cuts each tool result in a list of messages or items to `tokens`, and says so in its text. */
void clip_tool_results(const struct jnode *list, const struct counter *counter, int64_t tokens,
                       struct rewrite *rewrite);
