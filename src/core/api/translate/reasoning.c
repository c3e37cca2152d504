/* Says how much a model should think, as an effort or in tokens, whichever the caller gave. */
#include "core/api/codec.h"
#include "core/api/thinking.h"
#include "core/api/translate/encode.h"
#include "core/api/translate/translate.h"

#define USUAL_EFFORTS (EFFORT_BIT(EFFORT_LOW) | EFFORT_BIT(EFFORT_MEDIUM) | EFFORT_BIT(EFFORT_HIGH))

void llm_limit_thinking(struct llm_request *r) {
    struct llm_thinking *asked = &r->thinking;
    const struct abilities *model = &r->shape->abilities;
    struct thinking ceiling = r->shape->thinking;
    enum effort most = thinking_effort_ceiling(ceiling);
    /* A codec's `edit` does this itself. */
    if (asked->mode == LLM_THINKING_UNSAID && !codecs[r->translation->to]->edit &&
        model->thinks_unasked && most != EFFORT_UNSET &&
        most < (enum effort)model->default_effort) {
        asked->mode = LLM_THINKING_ON;
        asked->effort = model->default_effort;
        asked->budget = ceiling.max_tokens;
    }
    if (asked->mode != LLM_THINKING_ON)
        return;
    if (asked->effort == EFFORT_UNSET)
        asked->effort =
            asked->budget == NONE ? EFFORT_MEDIUM : MAX(effort_within(asked->budget), EFFORT_LOW);
    if (asked->budget == NONE)
        asked->budget = effort_tokens[asked->effort];
    if (ceiling.effort != EFFORT_UNSET && ceiling.effort < asked->effort)
        asked->budget = MIN(asked->budget, effort_tokens[ceiling.effort]);
    asked->budget = tighter_limit(asked->budget, ceiling.max_tokens);
    asked->effort = most == EFFORT_UNSET ? asked->effort : MIN(asked->effort, most);
    if (asked->effort == EFFORT_NONE)
        asked->mode = LLM_THINKING_OFF;
}

static unsigned efforts_taken(const struct request_shape *shape) {
    bool is_openai = shape->kind == KIND_OPENAI || shape->kind == KIND_AZURE;
    if (shape->without & EDIT_BIT(EDIT_EFFORT) ||
        (is_openai && shape->is_listed && !shape->abilities.efforts))
        return 0;
    unsigned assumed =
        USUAL_EFFORTS | (kind_traits[shape->kind].is_engine ? EFFORT_BIT(EFFORT_NONE) : 0);
    return (shape->abilities.efforts ? shape->abilities.efforts : assumed) &
           ~(shape->without >> EDIT_EFFORT_SHIFT);
}

enum effort llm_effort(struct llm_request *r, unsigned offered) {
    bool is_off = r->thinking.mode == LLM_THINKING_OFF;
    unsigned taken = offered & efforts_taken(r->shape);
    enum effort best = EFFORT_UNSET, asked = is_off ? EFFORT_NONE : r->thinking.effort;
    if (r->thinking.mode == LLM_THINKING_UNSAID)
        return EFFORT_UNSET;
    if (is_off && !r->shape->abilities.thinks_unasked && !(taken & EFFORT_BIT(EFFORT_NONE))) {
        llm_take(r, LLM_REASONING);
        return EFFORT_UNSET;
    }
    for (enum effort effort = is_off ? EFFORT_NONE : EFFORT_MINIMAL; effort < EFFORT_COUNT;
         effort++)
        if (taken & EFFORT_BIT(effort) && (effort <= asked || best == EFFORT_UNSET))
            best = effort;
    if (best != EFFORT_UNSET) {
        llm_take(r, LLM_REASONING);
        r->translation->made |= EDIT_BIT(EDIT_EFFORT) | EDIT_EFFORT_BIT(best);
    }
    return best;
}

int64_t llm_thinking_budget(struct llm_request *r, int64_t least) {
    if (r->thinking.mode == LLM_THINKING_UNSAID ||
        r->shape->without & EDIT_BIT(EDIT_THINKING_BUDGET))
        return NONE;
    int64_t cap = r->max_output_tokens, budget = MAX(r->thinking.budget, least);
    budget = tighter_limit(budget, r->shape->thinking.max_tokens);
    if (cap != NONE && budget >= cap)
        budget = cap / 2;
    if (r->thinking.mode == LLM_THINKING_OFF)
        budget = 0;
    else if (budget < least)
        return NONE;
    llm_take(r, LLM_REASONING);
    r->translation->made |= budget ? EDIT_BIT(EDIT_THINKING_BUDGET) : 0;
    return budget;
}

bool llm_loop_lacks_thinking(const struct llm_request *r) {
    const struct llm_turn *start = NULL;
    LLM_EACH(llm_turn, turn, r->turns) {
        if (turn->role == LLM_ASSISTANT)
            start = start ? start : turn;
        else if (turn->parts->type != LLM_RESULT)
            start = NULL;
    }
    return start && start->parts->type != LLM_THINKING;
}
