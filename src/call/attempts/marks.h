/* marks.h: hashes a call's prompt for its trace, under the gateway's secret. On the call's loop. */
#pragma once
#include "core/api/prompt_marks.h"

struct call;

/* `marks` must start as zero, and stays so for a short prompt. */
void marks_take(const struct call *call, struct prompt_marks *marks);
