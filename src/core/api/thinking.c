#include "core/api/thinking.h"

#include "lib/json/write.h"

const int64_t effort_tokens[EFFORT_COUNT] = {0, 512, 1024, 8192, 24576, 32768, 65536};

enum effort effort_within(int64_t tokens) {
    enum effort effort = tokens > 0 ? EFFORT_MINIMAL : EFFORT_NONE;
    while (effort < EFFORT_MAX && effort_tokens[effort + 1] <= tokens)
        effort++;
    return effort;
}

enum effort thinking_effort_ceiling(struct thinking ceiling) {
    if (ceiling.max_tokens == NONE)
        return ceiling.effort;
    enum effort within = effort_within(ceiling.max_tokens);
    return ceiling.effort == EFFORT_UNSET ? within : MIN(ceiling.effort, within);
}

enum effort fit_effort(const struct editing *e, unsigned offered, int asked) {
    const struct request_shape *shape = e->shape;
    enum effort ceiling =
        e->has_budget ? shape->thinking.effort : thinking_effort_ceiling(shape->thinking);
    enum effort best = EFFORT_UNSET;
    unsigned taken = offered & (shape->abilities.efforts ? shape->abilities.efforts : ANY_EFFORT) &
                     ~(shape->without >> EDIT_EFFORT_SHIFT);
    if (ceiling == EFFORT_UNSET || asked <= ceiling || !may(e, EDIT_EFFORT))
        return EFFORT_UNSET;
    for (enum effort effort = 0; effort < asked; effort++)
        if (taken & EFFORT_BIT(effort) && (effort <= ceiling || best == EFFORT_UNSET))
            best = effort;
    return best;
}

void write_effort(struct editing *e, struct buf *out, enum effort effort) {
    jwrite_string(out, span_of(effort_names[effort]));
    e->made |= EDIT_BIT(EDIT_EFFORT) | EDIT_EFFORT_BIT(effort);
}

void lower_effort(struct editing *e, const struct jnode *value, unsigned offered) {
    int asked = jnode_index(value, effort_names, EFFORT_COUNT);
    enum effort effort = fit_effort(e, offered, asked == NONE ? EFFORT_COUNT : asked);
    if (jnode_is_set(value) && effort != EFFORT_UNSET)
        write_effort(e, jedit_replace(e->edit, value), effort);
}

void add_effort(struct editing *e, enum member holder, enum effort effort) {
    if (effort == EFFORT_UNSET)
        return;
    if (jnode_is_set(e->members->at[holder])) {
        write_effort(e, jedit_set(e->edit, e->members->at[holder], "effort"), effort);
        return;
    }
    struct buf *out = jedit_set(e->edit, e->members->body, member_names[holder]);
    buf_add_text(out, "{\"effort\":");
    write_effort(e, out, effort);
    buf_add_char(out, '}');
}

enum effort unasked_effort(const struct editing *e) {
    const struct abilities *model = &e->shape->abilities;
    return model->thinks_unasked && model->efforts
               ? fit_effort(e, ANY_EFFORT, model->default_effort)
               : EFFORT_UNSET;
}

void lower_budget(struct editing *e, const struct jnode *value, int64_t most) {
    if (may(e, EDIT_THINKING_BUDGET) && edit_lower(e->edit, value, most))
        e->made |= EDIT_BIT(EDIT_THINKING_BUDGET);
}

void turn_off(struct editing *e, struct buf *out, const char *json) {
    buf_add_text(out, json);
    e->made |= EDIT_BIT(EDIT_THINKING_OFF);
}

bool keeps_budget(const struct editing *e, const struct jnode *budget) {
    int64_t tokens = jnode_count(budget);
    return budget && ((e->shape->thinking.max_tokens != NONE && may(e, EDIT_THINKING_BUDGET)) ||
                      (tokens != NONE && tokens <= MESSAGES_MIN_THINKING_TOKENS));
}

void add_reasoning_effort(struct editing *e, enum effort effort) {
    static const char *const budget = "max_tokens";
    const struct jnode *reasoning = e->members->at[M_REASONING];
    if (effort == EFFORT_UNSET || keeps_budget(e, jnode_get(reasoning, budget)))
        return;
    if (jnode_get(reasoning, budget))
        jedit_remove(e->edit, reasoning, &budget, 1);
    add_effort(e, M_REASONING, effort);
}
