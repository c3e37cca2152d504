#include "features/experiments/page.h"

#include <math.h>

#include "core/policy/experiment/contrast.h"
#include "core/policy/quota/quota.h"
#include "core/trace/request_id.h"
#include "lib/json/values.h"

const char *const stop_names[STOP_COUNT] = {NULL, "worse", "budget", "max_usd", "admin"};
static const char *const doubt_names[] = {[DOUBT_FEW_UNITS] = "too_few_units",
                                          [DOUBT_NO_MEASURE] = "no_measure_of_quality",
                                          [DOUBT_UNEQUAL_RATES] = "unequal_feedback_rates",
                                          [DOUBT_ONE_TENANT] = "one_tenant"};
enum { SHARE_DECIMALS = 6, SCORE_DECIMALS = 4, USD_DECIMALS = 9, MS_DECIMALS = 1 };

static json_t *count_json(double count) {
    return isnan(count) ? json_null() : json_integer(llround(count));
}

static json_t *share_json(int64_t ppm) {
    return json_rounded((double)ppm / PPM, SHARE_DECIMALS);
}

static json_t *usd_json(int64_t nanos) {
    return json_rounded(nanos == NONE ? NAN : (double)nanos / NANOS_PER_USD, USD_DECIMALS);
}

static json_t *contrast_json(struct contrast c, double unit, int decimals) {
    double baseline = c.sides[SIDE_BASELINE] / unit, candidate = c.sides[SIDE_CANDIDATE] / unit;
    return json_pack("{so so so so so}", "baseline", json_rounded(baseline, decimals), "candidate",
                     json_rounded(candidate, decimals), "difference",
                     json_rounded(candidate - baseline, decimals), "low",
                     json_rounded(c.low / unit, decimals), "high",
                     json_rounded(c.high / unit, decimals));
}

/* Takes both. */
static json_t *joined(json_t *object, json_t *more) {
    if (json_object_update_new(object, more) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *scores_json(const struct tally *tally, enum criterion criterion) {
    json_t *units = json_pack(
        "{so so}", "baseline", count_json(tally->sides[SIDE_BASELINE].of[criterion].count),
        "candidate", count_json(tally->sides[SIDE_CANDIDATE].of[criterion].count));
    return joined(json_pack("{ss sb so}", "source", criterion_names[criterion], "model_labelled",
                            criterion == CRITERION_JUDGE, "units", units),
                  contrast_json(contrast_of_scores(tally, criterion), 1, SCORE_DECIMALS));
}

static const struct tally *tally_for(const struct evidence *e, const struct stratum *shown,
                                     enum criterion criterion) {
    return (criterion == CRITERION_JUDGE ? e->pairs : shown)->all;
}

static json_t *sources_json(const struct evidence *e, const struct stratum *shown) {
    json_t *list = json_array();
    for (enum criterion criterion = 0; list && criterion < CRITERION_COUNT; criterion++) {
        const struct tally *tally = tally_for(e, shown, criterion);
        bool is_used = !bet_sample_is_empty(&tally->sides[SIDE_BASELINE].of[criterion]) ||
                       !bet_sample_is_empty(&tally->sides[SIDE_CANDIDATE].of[criterion]);
        if (is_used && json_array_append_new(list, scores_json(tally, criterion)) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

/* A pair is one call. */
static double calls_in(const struct evidence *e, const struct stratum *stratum) {
    const struct tally_side *sides = stratum->all->sides;
    return sides[SIDE_CANDIDATE].calls + (stratum == e->pairs ? 0 : sides[SIDE_BASELINE].calls);
}

static double calls_in_all(const struct evidence *e) {
    double calls = 0;
    for (const struct stratum *stratum = e->strata; stratum < e->strata + e->count; stratum++)
        calls += stratum != e->pairs || stratum == e->current ? calls_in(e, stratum) : 0;
    return calls;
}

static double calls_needed(const struct experiment_row *row, const struct evidence *e,
                           const struct finding *finding) {
    if (row->result != RESULT_UNDECIDED)
        return 0;
    bool can_tell = !row->stop && finding->doubt <= DOUBT_NO_MEASURE;
    return can_tell ? ceil((verdict_growth_needed(e) - 1) * calls_in(e, e->current)) : NAN;
}

static json_t *figures_json(const struct loaded_evidence *loaded, const struct finding *finding) {
    const struct evidence *e = &loaded->evidence;
    const struct stratum *shown = finding->stratum;
    if (shown == e->pairs || !calls_in(e, shown))
        shown = e->current;
    const struct tally *tally = shown->all;
    const struct histogram *times = loaded->stored[shown - e->strata].times;
    return json_pack("{so so s{so so} so so so so}", "calls", count_json(calls_in_all(e)), "pairs",
                     count_json(calls_in(e, e->pairs)), "units", "baseline",
                     count_json(tally->sides[SIDE_BASELINE].units), "candidate",
                     count_json(tally->sides[SIDE_CANDIDATE].units), "quality",
                     scores_json(tally_for(e, shown, finding->criterion), finding->criterion),
                     "cost_per_success_usd",
                     contrast_json(contrast_of_cost_per_success(tally), 1, USD_DECIMALS), "p95_ms",
                     contrast_json(contrast_of_p95(tally, times), 1000, MS_DECIMALS), "sources",
                     sources_json(e, shown));
}

static json_t *text_json(struct span text) {
    return json_stringn(text.at ? text.at : "", text.len);
}

static json_t *lines_json(struct database *db, int64_t id) {
    struct statement *row =
        database_query(db, "SELECT lines FROM experiments WHERE id = ?1", SQL_VALUES(SQL_INT(id)));
    json_t *lines = statement_step(row) ? text_json(statement_bytes(row, 0)) : NULL;
    statement_free(row);
    return lines;
}

static const char *state_of(const struct experiment_row *row) {
    if (row->stop)
        return "stopped";
    return row->share_ppm == PPM && row->set_ppm < PPM ? "promoted" : "running";
}

json_t *experiment_json(struct database *db, const struct experiment_row *row,
                        const struct loaded_evidence *loaded) {
    struct finding finding = verdict_find(&loaded->evidence);
    json_t *head =
        json_pack("{ss ss ss ss ss? ss? so so so}", "workflow", row->workflow, "mode",
                  experiment_mode_names[row->mode], "result", result_names[row->result], "state",
                  state_of(row), "stopped_for", stop_names[row->stop], "undecided_for",
                  row->result == RESULT_UNDECIDED ? doubt_names[finding.doubt] : NULL, "share",
                  share_json(row->stop ? 0 : row->share_ppm), "margin", share_json(row->margin_ppm),
                  "started", json_time(row->started_us));
    json_t *tail = json_pack("{so so so so}", "calls_needed",
                             count_json(calls_needed(row, &loaded->evidence, &finding)),
                             "spent_usd", usd_json(experiment_spent_nanos(db, row->id)), "max_usd",
                             usd_json(row->max_nanos), "yaml", lines_json(db, row->id));
    return joined(joined(head, figures_json(loaded, &finding)), tail);
}

static json_t *examples_json(struct database *db, int64_t id) {
    json_t *list = json_array();
    struct statement *rows =
        database_query(db,
                       "SELECT call, difference_ppm, tenant, request, baseline, candidate FROM"
                       " experiment_examples WHERE experiment = ?1 ORDER BY difference_ppm, call",
                       SQL_VALUES(SQL_INT(id)));
    for (char text[REQUEST_ID_TEXT_SIZE]; statement_step(rows);)
        json_array_append_new(list,
                              json_pack("{so so so so so so}", "request_id",
                                        text_json(request_id_format(statement_int(rows, 0), text)),
                                        "difference", share_json(statement_int(rows, 1)), "tenant",
                                        text_json(statement_bytes(rows, 2)), "request",
                                        text_json(statement_bytes(rows, 3)), "baseline",
                                        text_json(statement_bytes(rows, 4)), "candidate",
                                        text_json(statement_bytes(rows, 5))));
    statement_free(rows);
    return list;
}

static json_t *entry_json(struct database *db, int64_t id) {
    struct experiment_row row;
    struct loaded_evidence loaded;
    if (!experiment_row_read(db, id, &row))
        return NULL;
    json_t *entry = evidence_load(&loaded, db, &row) ? experiment_json(db, &row, &loaded) : NULL;
    evidence_free(&loaded);
    return joined(entry, json_pack("{so}", "examples", examples_json(db, id)));
}

json_t *experiments_page(struct database *db) {
    json_t *list = json_array();
    struct statement *rows =
        db ? database_prepare(db,
                              "SELECT id FROM experiments WHERE is_listed = 1 ORDER BY workflow")
           : NULL;
    while (statement_step(rows))
        if (json_array_append_new(list, entry_json(db, statement_int(rows, 0))) != 0)
            database_fail(db, DATABASE_NO_MEMORY);
    statement_free(rows);
    return json_pack("{so}", "experiments", list);
}
