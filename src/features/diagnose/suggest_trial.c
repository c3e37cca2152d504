/* Replays the suggested budgets all together, as they would be applied. */
#include <inttypes.h>

#include "features/diagnose/suggest.h"
#include "features/diagnose/yaml_name.h"

enum { ROUNDS_MAX = 5, REPLAYS = 2, CALLS_MAX = 5 * TRIAL_CALLS_MAX };
#define EACH(s, result)                                                                            \
    for (struct suggestion * (s) = (result)->all; (s) < (result)->all + (result)->count; (s)++)

static void read_own_limits(struct suggestion *s, const struct config *config) {
    const struct workflow *workflow = config ? config_workflow(config, s->workflow) : NULL;
    if (workflow) {
        const struct budget *budget = &workflow->budget;
        s->limits[SUGGEST_TTFT].own = budget->max_ttft_ms;
        s->limits[SUGGEST_TPOT].own = budget->max_tpot_ms;
        s->limits[SUGGEST_TOTAL].own = workflow->sets_deadline ? budget->max_total_ms : NONE;
        s->limits[SUGGEST_INPUT].own = budget->max_input_tokens;
        s->limits[SUGGEST_OUTPUT].own = budget->max_output_tokens;
    }
    suggestion_reconcile(s);
}

static void write_patch(const struct suggestions *result, struct buf *out) {
    buf_add_text(out, "workflows: {");
    EACH(s, result) {
        if (!s->has_enough || !yaml_name_fits(s->workflow))
            continue;
        yaml_name_add_quoted(out, s->workflow);
        buf_add_text(out, ": {");
        for (size_t key = 0; key < SUGGEST_KEY_COUNT; key++)
            if (s->limits[key].value != s->limits[key].own)
                buf_printf(out, "%s: %" PRId64 ", ", suggested_key_names[key],
                           s->limits[key].value);
        buf_add_text(out, "},\n ");
    }
    buf_add_text(out, "}\n");
}

static const char *keep(struct suggestions *result, struct span text) {
    const char *kept = arena_copy(&result->why.memory, text).at;
    return kept ? kept : "";
}

static void cut_back(struct suggestion *s, const struct trial_effect *harm) {
    s->harm = *harm;
    suggestion_withdraw(s, ++s->extent == EXTENT_TARGETS ? SUGGEST_TOTAL : SUGGEST_TTFT);
}

static struct suggestion *with_more_to_cut(struct suggestions *result, struct span workflow) {
    EACH(s, result)
    if (s->has_enough && s->extent < EXTENT_NOTHING && span_equal(s->workflow, workflow))
        return s;
    return NULL;
}

/* A harmed workflow loses part of its own budget. Where it has none, the others' are to blame.
 * Returns whether any was harmed. */
static bool cut_back_harms(struct suggestions *result, const struct whatif_result *before,
                           const struct whatif_result *after) {
    struct trial_effect effect, by_others = {0};
    bool has_cut = false;
    for (const struct whatif_row *row = after->rows; row < after->rows + after->row_count; row++) {
        trial_measure(whatif_row(before, row->workflow), row, &effect);
        if (!trial_harms(&effect, (struct trial_terms){.sets_targets = true}, 0))
            continue;
        effect.workflow = keep(result, row->workflow);
        struct suggestion *s = with_more_to_cut(result, row->workflow);
        has_cut |= s != NULL;
        if (s)
            cut_back(s, &effect);
        else
            by_others = effect;
    }
    EACH(s, result)
    if (!has_cut && by_others.workflow && s->has_enough && s->extent < EXTENT_NOTHING)
        cut_back(s, &by_others);
    return has_cut || by_others.workflow;
}

static void note_effects(struct suggestions *result, const struct whatif_result *before,
                         const struct whatif_result *after) {
    EACH(s, result) {
        const struct whatif_row *row = whatif_row(after, s->workflow);
        s->effect.workflow = keep(result, s->workflow);
        if (!trial_measure(whatif_row(before, s->workflow), row, &s->effect))
            s->no_figure = row && row->reason ? keep(result, span_of(row->reason))
                                              : "The newest calls hold none of its own.";
    }
}

static bool try_budgets(struct suggestions *result, struct whatif *whatif, struct error *error) {
    struct whatif_result before;
    bool is_valid = whatif_predict(whatif, &(struct whatif_change){0}, &before, error);
    bool harms = is_valid;
    for (int round = 0; harms && round < ROUNDS_MAX; round++) {
        struct buf patch = buf_with_limit(4 * MIB);
        struct whatif_result after;
        write_patch(result, &patch);
        is_valid = whatif_predict(whatif, &(struct whatif_change){.patch = buf_span(&patch)},
                                  &after, error);
        harms = is_valid && round + 1 < ROUNDS_MAX && cut_back_harms(result, &before, &after);
        if (is_valid && !harms)
            note_effects(result, &before, &after);
        whatif_result_free(&after);
        buf_free(&patch);
    }
    whatif_result_free(&before);
    return is_valid;
}

void suggestions_try(struct suggestions *result, struct database *db,
                     const struct suggest_query *query) {
    struct error error;
    struct whatif *whatif =
        whatif_open(db,
                    &(struct whatif_query){query->period, .most_calls = CALLS_MAX,
                                           .most_replays = REPLAYS, .was = query->was},
                    &error);
    EACH(s, result)
    if (s->has_enough)
        read_own_limits(s, whatif ? whatif_config(whatif) : NULL);
    if (whatif && !whatif_config(whatif))
        error_format(&error, "the configuration of these calls is not known");
    if (!whatif || !whatif_config(whatif) || !try_budgets(result, whatif, &error)) {
        const char *reason = keep(result, span_of(error.message));
        EACH(s, result)
        s->no_figure = reason;
    }
    whatif_close(whatif);
    if (result->why.memory.failed)
        database_fail(db, DATABASE_NO_MEMORY);
}
