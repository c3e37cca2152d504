/* The stages that hold a call to its budget, before and after its request takes its final form. */
#include <inttypes.h>

#include "call/item.h"
#include "call/stages/stage.h"

static enum step choose(const struct call *call, int64_t now, int64_t *due) {
    (void)now, (void)due;
    call_budget_read_pressure(call);
    call_budget_choose(call, call->caller.difficulty);
    return step_if(item_or_plain_is_allowed(call));
}

static enum step check_input_size(const struct call *call, int64_t now, int64_t *due) {
    (void)now, (void)due;
    int64_t tokens = call->request.facts.input_tokens, most = call->budget->max_input_tokens;
    if (!call_budget_find_model(call))
        return STEP_FAILED;
    if (call->counting || most == NONE || tokens <= most)
        return STEP_NEXT;
    call_miss(call, BUDGET_INPUT_TOKENS);
    call_fail(call, CODE_INPUT_TOO_LARGE,
              "The input is about %" PRId64 " tokens, over max_input_tokens (%" PRId64
              ") of the workflow \"%.*s\". Send less, or raise max_input_tokens.",
              tokens, most, SPAN_ARG(call->caller.workflow_name));
    return STEP_FAILED;
}

const struct call_stage rules_stage = {.advance = choose},
                        input_size_stage = {.advance = check_input_size};
