/* gemini.h: the parts of the Gemini codec. Private to it. */
#pragma once
#include "core/api/codec.h"

bool gemini_encode(struct llm_request *r, struct buf *out);
