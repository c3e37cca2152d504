#include "features/whatif/whatif.h"

#include <stdlib.h>

#include "core/config/outline.h"
#include "features/whatif/doubts.h"

/* A short period is replayed several times, with other draws, up to about this many calls. */
enum { CALLS_ENOUGH = 100000 };

struct whatif {
    struct history history;
    const struct epoch *epoch; /* of the last call; NULL if it is not known */
    size_t runs;
    /* With the engines that fit well, or with none if that reproduces the period better. */
    struct replayed check;
    struct replayed check_of_all; /* with every engine; made when a change needs one more */
};

struct whatif_memory {
    struct arena arena;
    struct replayed predicted;
    size_t sample_count;
};

static void replayed_free(struct replayed *replayed, size_t count) {
    for (size_t i = 0; replayed->samples && i < count; i++)
        sample_free(&replayed->samples[i]);
    free(replayed->samples);
    *replayed = (struct replayed){0};
}

/* Replaces what `out` holds. */
static bool replay(struct whatif *whatif, const struct config *config,
                   const struct whatif_change *change, uint64_t engines, struct replayed *out,
                   struct error *error) {
    struct history *history = &whatif->history;
    replayed_free(out, history->feature_count);
    out->engines = engines;
    bool is_whole = (out->samples = calloc(history->feature_count, sizeof *out->samples)) != NULL;
    for (size_t i = 0; is_whole && i < history->feature_count; i++)
        is_whole = sample_init(&out->samples[i], whatif->runs);
    if (!is_whole)
        return FAIL(error, "out of memory");
    for (size_t run = 0; run < whatif->runs; run++)
        if (!replay_run(&(struct replay_plan){history, config, change, run, out->samples, out->uses,
                                              engines},
                        error))
            return false;
    for (size_t i = 0; i < history->feature_count; i++)
        sample_conclude(&out->samples[i]);
    return !history->db->failed || FAIL(error, "%s", history->db->error.message);
}

static uint64_t engines_of(const struct history *history, bool only_well_fitted) {
    uint64_t engines = 0;
    for (size_t i = 0; i < history->site_count; i++)
        if (only_well_fitted ? history->sites[i]->fits_well : history->sites[i]->has_engine)
            engines |= UINT64_C(1) << i;
    return engines;
}

/* `out` is left empty if it fails. */
static bool check(struct whatif *whatif, uint64_t engines, struct replayed *out,
                  struct error *error) {
    bool is_done = replay(whatif, NULL, &(struct whatif_change){0}, engines, out, error);
    if (!is_done)
        replayed_free(out, whatif->history.feature_count);
    return is_done;
}

/* An engine with other clients may seem to fit, and yet its recorded attempts be the better guide.
 */
static bool check_best(struct whatif *whatif, struct error *error) {
    const struct history *history = &whatif->history;
    struct replayed drawn = {0};
    if (!check(whatif, engines_of(history, true), &whatif->check, error))
        return false;
    size_t far_off = whatif->check.engines ? doubts_count_far_off(history, &whatif->check) : 0;
    if (far_off && !check(whatif, 0, &drawn, error))
        return false;
    if (far_off && doubts_count_far_off(history, &drawn) < far_off) {
        replayed_free(&whatif->check, history->feature_count);
        whatif->check = drawn;
    } else {
        replayed_free(&drawn, history->feature_count);
    }
    return true;
}

struct whatif *whatif_open(struct database *db, const struct whatif_query *query,
                           struct error *error) {
    struct whatif *whatif = calloc(1, sizeof *whatif);
    if (!whatif)
        return FAIL_NULL(error, "out of memory");
    struct history *history = &whatif->history;
    history_learn(history, db, query);
    int64_t enough = query->most_calls > 0 ? MIN(query->most_calls, CALLS_ENOUGH) : CALLS_ENOUGH;
    whatif->runs =
        (size_t)MIN(MAX(enough / MAX(history->calls, 1), 1),
                    query->most_replays ? MIN(query->most_replays, REPLAYS_MAX) : REPLAYS_MAX);
    if (history_epoch(history, history->period.from_us))
        whatif->epoch = history_epoch(history, history->period.to_us - 1);
    if ((!db->failed || FAIL(error, "%s", db->error.message)) &&
        (!history_is_cancelled(history) || FAIL(error, "cancelled")) &&
        (history->calls || FAIL(error, "there are no calls in that period")) &&
        (!whatif->epoch || check_best(whatif, error)))
        return whatif;
    whatif_close(whatif);
    return NULL;
}

void whatif_close(struct whatif *whatif) {
    if (!whatif)
        return;
    replayed_free(&whatif->check, whatif->history.feature_count);
    replayed_free(&whatif->check_of_all, whatif->history.feature_count);
    history_close(&whatif->history);
    free(whatif);
}

const struct config *whatif_config(const struct whatif *whatif) {
    return whatif->epoch ? whatif->epoch->config : NULL;
}

bool whatif_has_engine(const struct whatif *whatif, struct span upstream) {
    const struct site *site = MAP_FIND(&whatif->history.sites_by_name, upstream, struct site, node);
    return site && site->has_engine;
}

static bool change_outline(json_t *outline, const struct whatif_change *change,
                           struct error *error) {
    if (!outline)
        return FAIL(error, "out of memory");
    if (change->patch.len && !outline_merge(outline, change->patch, error))
        return false;
    for (size_t i = 0; i < change->replica_count; i++) {
        const struct whatif_replicas *replicas = &change->replicas[i];
        if (!outline_set_replicas(outline, replicas->upstream, replicas->count))
            return FAIL(error, "there is no upstream \"%.*s\"", SPAN_ARG(replicas->upstream));
    }
    return true;
}

static bool check_outages(const struct whatif *whatif, const struct config *config,
                          const struct whatif_change *change, struct error *error) {
    for (size_t i = 0; i < change->outage_count; i++) {
        struct span name = change->outages[i];
        const struct model *model = history_model(config, name);
        if (!model ||
            (!history_is_listed(model) && !history_source(&whatif->history, config, model, name)))
            return FAIL(error, "there is no model \"%.*s\"", SPAN_ARG(name));
    }
    return true;
}

static bool lacks_history(const struct replayed *replayed, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (replayed->samples[i].unknown > 0)
            return true;
    return false;
}

static bool needs_more_engines(const struct whatif *whatif, const struct replayed *predicted) {
    for (size_t i = 0; i < whatif->history.site_count; i++) {
        const struct site *site = whatif->history.sites[i];
        if (site->has_engine && doubts_need_engine(site, &whatif->check, predicted))
            return true;
    }
    return false;
}

/* Gives the check that goes with the prediction; NULL if it failed. An engine that fits its calls
 * loosely is run where the change needs it, if the self-check is no worse for that. */
static const struct replayed *predict(struct whatif *whatif, const struct config *config,
                                      const struct whatif_change *change, struct replayed *out,
                                      struct error *error) {
    struct history *history = &whatif->history;
    struct replayed *of_all = &whatif->check_of_all;
    size_t known_sites = history->site_count;
    if (!replay(whatif, config, change, whatif->check.engines, out, error))
        return NULL;
    if (lacks_history(out, history->feature_count) && history_look_elsewhere(history)) {
        /* The check sent nothing to the sites that are new. */
        uint64_t found = known_sites < SITES_MAX ? UINT64_MAX << known_sites : 0;
        whatif->check.engines |= engines_of(history, true) & found;
        if (!replay(whatif, config, change, whatif->check.engines, out, error))
            return NULL;
    }
    if (!needs_more_engines(whatif, out))
        return &whatif->check;
    if (!of_all->samples && !check(whatif, engines_of(history, false), of_all, error))
        return NULL;
    if (doubts_count_far_off(history, of_all) > doubts_count_far_off(history, &whatif->check))
        return &whatif->check;
    return replay(whatif, config, change, engines_of(history, false), out, error) ? of_all : NULL;
}

static const char *keep_text(struct whatif_result *result, struct span text) {
    return arena_copy(&result->memory->arena, text).at;
}

static void judge_rows(struct whatif_result *result, const struct doubt_facts *facts) {
    struct buf text = buf_with_limit(MIB);
    for (size_t i = 0; i < result->row_count; i++) {
        struct whatif_row *row = &result->rows[i];
        struct whatif_sample *sample = &facts->predicted->samples[i];
        sample->actual = row->actual;
        sample->check = row->check = &facts->check->samples[i];
        doubts_add_reason(&text, facts, facts->history->features[i]);
        row->reason = text.len ? keep_text(result, buf_span(&text)) : NULL;
        row->predicted = text.len ? NULL : sample;
        row->doubted = text.len ? sample : NULL;
        buf_clear(&text);
    }
    doubts_add_notes(&text, facts);
    result->notes =
        arena_array(&result->memory->arena, FEATURES_MAX + 2 * SITES_MAX, sizeof(void *));
    for (struct span rest = buf_span(&text); result->notes && rest.len;)
        result->notes[result->note_count++] = keep_text(result, span_cut(&rest, '\n'));
    buf_free(&text);
}

/* Then the self-check is the prediction. */
static bool changes_nothing(const struct whatif *whatif, const json_t *outline,
                            const struct whatif_change *change) {
    bool is_same = (change->traffic == 0 || change->traffic == 1) && !change->outage_count &&
                   !change->apart_tenant.at;
    for (size_t i = 0; i < whatif->history.epoch_count; i++)
        is_same &= !whatif->history.epochs[i].has_calls ||
                   json_equal(whatif->history.epochs[i].outline, outline);
    return is_same;
}

static bool fill_rows(struct whatif *whatif, const struct whatif_change *change,
                      struct whatif_result *result, struct error *error) {
    json_t *outline = change->config ? json_loads(change->config->outline, 0, NULL)
                                     : json_deep_copy(whatif->epoch->outline);
    struct config *config =
        change_outline(outline, change, error) ? outline_load(outline, error) : NULL;
    bool is_same = config && changes_nothing(whatif, outline, change);
    struct replayed *predicted = is_same ? &whatif->check : &result->memory->predicted;
    const struct replayed *checked = NULL;
    if (config && check_outages(whatif, config, change, error))
        checked = is_same ? &whatif->check : predict(whatif, config, change, predicted, error);
    if (checked)
        judge_rows(result,
                   &(struct doubt_facts){&whatif->history, checked, predicted, outline, config});
    config_release(config);
    json_decref(outline);
    return checked != NULL;
}

static const char *explain_unknown(struct whatif_result *result, const struct history *history) {
    struct error why = {"The configuration of these calls was not stored, so the replay cannot "
                        "check itself. Name that file with --was."};
    if (history->unknown.message[0])
        error_format(
            &why,
            "The configuration of these calls cannot be loaded: %s. Name its file with --was.",
            history->unknown.message);
    return keep_text(result, span_of(why.message));
}

static int by_workflow(const void *a, const void *b) {
    return strcmp(((const struct whatif_row *)a)->workflow.at,
                  ((const struct whatif_row *)b)->workflow.at);
}

bool whatif_predict(struct whatif *whatif, const struct whatif_change *change,
                    struct whatif_result *result, struct error *error) {
    const struct history *history = &whatif->history;
    *result = (struct whatif_result){.period = history->period,
                                     .memory = calloc(1, sizeof *result->memory)};
    if (!result->memory)
        return FAIL(error, "out of memory");
    struct arena *arena = &result->memory->arena;
    *arena = arena_with_limit(16 * MIB);
    result->memory->sample_count = history->feature_count;
    if (!(result->rows = arena_array(arena, history->feature_count, sizeof *result->rows)))
        return FAIL(error, "out of memory");
    const char *reason = whatif->epoch ? NULL : explain_unknown(result, history);
    for (; result->row_count < history->feature_count; result->row_count++) {
        const struct feature *feature = history->features[result->row_count];
        result->rows[result->row_count] =
            (struct whatif_row){feature->node.key, &feature->actual, .reason = reason};
    }
    if (whatif->epoch && !fill_rows(whatif, change, result, error))
        return false;
    size_t kept = 0; /* a workflow may have had only calls from before the period */
    for (size_t i = 0; i < result->row_count; i++)
        if (result->rows[i].actual->all.sums[SUM_CALLS] > 0)
            result->rows[kept++] = result->rows[i];
    result->row_count = kept;
    qsort(result->rows, result->row_count, sizeof *result->rows, by_workflow);
    return !arena->failed || FAIL(error, "out of memory");
}

void whatif_result_free(struct whatif_result *result) {
    if (result->memory) {
        replayed_free(&result->memory->predicted, result->memory->sample_count);
        arena_free(&result->memory->arena);
    }
    free(result->memory);
    *result = (struct whatif_result){0};
}

const struct whatif_row *whatif_row(const struct whatif_result *result, struct span workflow) {
    for (size_t i = 0; i < result->row_count; i++)
        if (span_equal(result->rows[i].workflow, workflow))
            return &result->rows[i];
    return NULL;
}

bool whatif_row_uses(const struct whatif *whatif, const struct whatif_row *row,
                     struct span upstream) {
    const struct site *site = MAP_FIND(&whatif->history.sites_by_name, upstream, struct site, node);
    const struct whatif_sample *sample = row->predicted ? row->predicted : row->check;
    return site && sample && sample->sites >> site->index & 1;
}
