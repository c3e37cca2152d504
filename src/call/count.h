/* count.h: counts a call's input as closely as its limits need. Loop thread
 * only. Lives in its call, and owns the count that is under way on another thread. */
#pragma once
#include "core/api/request.h"
#include "core/tokens/calibration.h"
#include "core/tokens/counter.h"
#include "lib/net/io/offload.h"

struct call;
struct attempt;

struct count {
    bool has_begun;
    struct offload_task *offload; /* NULL unless it is under way */
    struct lesson lesson;         /* `estimated` is 0 if this call teaches nothing */
};

/* How the first candidate counts this request. It samples the body, so keep the result. */
struct counter count_counter(const struct call *call);
/* Corrects the input counts in the call's facts, and adds the workflow's instructions, once.
 * False if that is under way: the call is woken, and should ask again. */
MUST_USE bool count_input(const struct call *call);
/* Takes the facts of the packed request, the size of the instructions, and its plain estimate. */
void count_adopt(const struct call *call, struct request_facts facts, int64_t instructions_size,
                 int64_t estimated);
/* Answers a call to a token-counting route with pacer's own count, where the model would have had
 * to be asked in another API. False if that does not apply. */
MUST_USE bool count_answer(const struct call *call, int64_t now);
/* Calibrates the model by the usage that it reported. */
void count_learn(const struct attempt *attempt);
