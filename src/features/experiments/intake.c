#include "features/experiments/intake.h"

#include <math.h>
#include <stdlib.h>

#include "features/experiments/strata.h"

/* In one stratum. That many tell differences apart that are far below any margin. */
enum { UNITS_MAX = 1000000 };
enum { EXPERIMENTS_OF_RUN_MAX = 8 };

/* A tally that is written once, at the end. */
struct open_tally {
    struct map_node node;
    struct stored_tally stored;
    int64_t stratum; /* with `tenant`, its key */
    char tenant[IDENTIFIER_MAX + 1];
};

struct intake {
    struct database *db;
    struct map tallies;
    struct statement *find_unit, *save_unit, *add_subject, *find_subjects;
    void (*changed)(void *context, int64_t experiment);
    void *context;
};

/* NULL without memory. */
static struct stored_tally *tally_of(struct intake *in, int64_t stratum, struct span tenant) {
    char key[sizeof stratum + IDENTIFIER_MAX];
    tenant = span_head(tenant, IDENTIFIER_MAX);
    memcpy(key, &stratum, sizeof stratum);
    memcpy(key + sizeof stratum, tenant.at, tenant.len);
    size_t len = sizeof stratum + tenant.len;
    struct open_tally *open =
        MAP_FIND(&in->tallies, ((struct span){key, len}), struct open_tally, node);
    if (open)
        return &open->stored;
    if (!(open = calloc(1, sizeof *open))) {
        database_fail(in->db, DATABASE_NO_MEMORY);
        return NULL;
    }
    open->stratum = stratum;
    memcpy(open->tenant, tenant.at, tenant.len);
    map_add(&in->tallies, &open->node, (struct span){(const char *)&open->stratum, len});
    stored_tally_read(in->db, stratum, tenant, &open->stored);
    return &open->stored;
}

static void save_unit(struct intake *in, int64_t stratum, int64_t id, struct span tenant,
                      const struct unit *unit) {
    struct buf bytes = buf_with_limit(KIB);
    doubles_encode(unit, sizeof *unit, &bytes);
    if (bytes.failed)
        database_fail(in->db, DATABASE_NO_MEMORY);
    statement_change(in->save_unit, SQL_VALUES(SQL_INT(stratum), SQL_INT(id), SQL_TEXT(tenant),
                                               SQL_BLOB(buf_span(&bytes))));
    buf_free(&bytes);
}

/* Replaces the unit in the tallies by itself with `change` added. Returns the tally of all tenants,
 * or NULL if the unit is not counted. */
static struct stored_tally *change_unit(struct intake *in, int64_t stratum, int64_t id,
                                        struct span tenant, const struct unit *change) {
    struct unit before = {0};
    statement_bind(in->find_unit, SQL_VALUES(SQL_INT(stratum), SQL_INT(id)));
    bool is_known = statement_step(in->find_unit);
    if (is_known)
        doubles_decode(in->db, &before, sizeof before, statement_bytes(in->find_unit, 0));
    statement_bind(in->find_unit, NULL, 0);
    if (!is_known && !change->sides[SIDE_BASELINE].calls && !change->sides[SIDE_CANDIDATE].calls)
        return NULL;
    struct stored_tally *all = tally_of(in, stratum, SPAN("")), *own;
    if (!all || (!is_known && all->tally.sides[0].units + all->tally.sides[1].units >= UNITS_MAX) ||
        !(own = tally_of(in, stratum, tenant)))
        return NULL;
    struct unit after = before;
    unit_merge(&after, change);
    struct tally *tallies[] = {&all->tally, &own->tally};
    for (size_t i = 0; i < COUNT(tallies); i++) {
        tally_add(tallies[i], &before, -1);
        tally_add(tallies[i], &after, 1);
    }
    save_unit(in, stratum, id, tenant, &after);
    return all;
}

void intake_trim_examples(struct database *db, int64_t experiment, int64_t most) {
    database_change(db,
                    "DELETE FROM experiment_examples WHERE experiment = ?1 AND call NOT IN (SELECT"
                    " call FROM experiment_examples WHERE experiment = ?1"
                    " ORDER BY difference_ppm, call LIMIT ?2)",
                    SQL_VALUES(SQL_INT(experiment), SQL_INT(most)));
}

/* By the judge's scores, or else by the checks. Only one that is among the worst reaches the disk.
 */
static void add_example(struct database *db, const struct data_point *point) {
    const struct scores *baseline = point->scores.sides[SIDE_BASELINE].of,
                        *candidate = point->scores.sides[SIDE_CANDIDATE].of;
    enum criterion by = baseline[CRITERION_JUDGE].count ? CRITERION_JUDGE : CRITERION_CHECKS;
    struct experiment_row row;
    if (!baseline[by].count || !experiment_row_read(db, point->experiment, &row))
        return;
    const struct span *texts = point->example;
    int64_t added = database_change(
        db,
        "INSERT INTO experiment_examples SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8 FROM experiments"
        " WHERE id = ?1 AND basis = ?3 AND is_listed = 1 AND examples > (SELECT count(*) FROM"
        " experiment_examples WHERE experiment = ?1 AND difference_ppm <= ?4)"
        " ON CONFLICT DO NOTHING",
        SQL_VALUES(SQL_INT(point->experiment), SQL_INT(point->call), SQL_INT(point->basis),
                   SQL_INT(llround((candidate[by].sum - baseline[by].sum) * PPM)),
                   SQL_TEXT(point->tenant), SQL_BLOB(texts[EXAMPLE_REQUEST]),
                   SQL_BLOB(texts[EXAMPLE_BASELINE]), SQL_BLOB(texts[EXAMPLE_CANDIDATE])));
    if (added)
        intake_trim_examples(db, row.id, row.examples);
}

static void add_subjects(struct intake *in, const struct data_point *point, int64_t stratum) {
    const int64_t subjects[] = {point->call, point->run};
    enum side side = point->scores.sides[SIDE_CANDIDATE].calls ? SIDE_CANDIDATE : SIDE_BASELINE;
    for (size_t i = 0; i < COUNT(subjects) && subjects[i]; i++)
        statement_change(in->add_subject,
                         SQL_VALUES(SQL_INT(subjects[i]), SQL_INT(point->experiment),
                                    SQL_INT(stratum), SQL_INT(point->unit), SQL_INT(side),
                                    SQL_TEXT(point->tenant), SQL_INT(point->call)));
}

static void add_call(struct intake *in, const struct data_point *point) {
    int64_t stratum = stratum_id(point->basis, point->share_ppm);
    bool is_first = !MAP_FIND(&in->tallies, MAP_KEY(stratum), struct open_tally, node);
    struct stored_tally *all = change_unit(in, stratum, point->unit, point->tenant, &point->scores);
    if (is_first)
        database_change(in->db,
                        "INSERT INTO experiment_strata VALUES (?1, ?2, ?3, ?4, ?5)"
                        " ON CONFLICT (id) DO UPDATE SET used_us = ?5",
                        SQL_VALUES(SQL_INT(stratum), SQL_INT(point->experiment),
                                   SQL_INT(point->basis), SQL_INT(point->share_ppm),
                                   SQL_INT(clock_unix_us())));
    if (!all)
        return;
    for (int side = 0; side < SIDE_COUNT; side++)
        if (point->scores.sides[side].calls)
            histogram_add(&all->times[side], point->total_us[side]);
    if (point->share_ppm)
        add_subjects(in, point, stratum);
    if (point->example[EXAMPLE_REQUEST].at)
        add_example(in->db, point);
    in->changed(in->context, point->experiment);
}

struct subject {
    int64_t experiment, stratum, unit, side, score_ppm;
    char tenant[IDENTIFIER_MAX + 1];
};

static size_t find_subjects(struct intake *in, const struct data_point *report,
                            struct subject *found) {
    struct statement *rows = in->find_subjects;
    size_t count = 0;
    statement_bind(rows, SQL_VALUES(SQL_INT(report->call)));
    for (; count < EXPERIMENTS_OF_RUN_MAX && statement_step(rows); count++) {
        found[count] = (struct subject){
            statement_int(rows, 0), statement_int(rows, 1), statement_int(rows, 2),
            statement_int(rows, 3) != 0,
            .score_ppm = statement_int(rows, report->criterion == CRITERION_RUNS ? 5 : 6)};
        snprintf(found[count].tenant, sizeof found->tenant, "%.*s",
                 SPAN_ARG(statement_bytes(rows, 4)));
    }
    statement_bind(rows, NULL, 0);
    return count;
}

/* New feedback replaces the old. A run is finished once, so the first word on that stays. */
static bool add_report(struct intake *in, const struct data_point *report) {
    struct subject found[EXPERIMENTS_OF_RUN_MAX];
    size_t count = find_subjects(in, report, found);
    int64_t score_ppm = llround(report->score * PPM);
    bool is_of_run = report->criterion == CRITERION_RUNS;
    for (const struct subject *one = found; one < found + count; one++) {
        if (is_of_run && one->score_ppm != NONE)
            continue;
        struct unit change = {0};
        change.sides[one->side].of[report->criterion] = (struct scores){
            one->score_ppm == NONE, (double)(score_ppm - MAX(one->score_ppm, 0)) / PPM};
        change_unit(in, one->stratum, one->unit, span_of(one->tenant), &change);
        database_change(
            in->db,
            is_of_run
                ? "UPDATE experiment_subjects SET runs_ppm = ?3 WHERE id = ?1 AND experiment = ?2"
                : "UPDATE experiment_subjects SET feedback_ppm = ?3 WHERE id = ?1"
                  " AND experiment = ?2",
            SQL_VALUES(SQL_INT(report->call), SQL_INT(one->experiment), SQL_INT(score_ppm)));
        in->changed(in->context, one->experiment);
    }
    return count > 0;
}

static void finish(struct intake *in) {
    struct statement *all[] = {in->find_unit, in->save_unit, in->add_subject, in->find_subjects};
    for (size_t i = 0; i < COUNT(all); i++)
        statement_free(all[i]);
    MAP_EACH(node, &in->tallies) {
        struct open_tally *open = MAP_ITEM(node, struct open_tally, node);
        stored_tally_write(in->db, open->stratum, span_of(open->tenant), &open->stored);
        stored_tally_free(&open->stored);
        free(open);
    }
    map_free(&in->tallies);
}

void intake_add(struct database *db, struct link *points, struct link *unmatched,
                void (*changed)(void *context, int64_t experiment), void *context) {
    struct intake in = {.db = db, .changed = changed, .context = context};
    in.find_unit =
        database_prepare(db, "SELECT scores FROM experiment_units WHERE stratum = ?1 AND id = ?2");
    in.save_unit = database_prepare(db, "INSERT INTO experiment_units VALUES (?1, ?2, ?3, ?4)"
                                        " ON CONFLICT (stratum, id) DO UPDATE SET scores = ?4");
    in.add_subject = database_prepare(db, "INSERT INTO experiment_subjects VALUES (?1, ?2, ?3, ?4,"
                                          " ?5, ?6, ?7, NULL, NULL) ON CONFLICT DO NOTHING");
    in.find_subjects = database_prepare(db, "SELECT experiment, stratum, unit, side, tenant,"
                                            " runs_ppm, feedback_ppm FROM experiment_subjects"
                                            " WHERE id = ?1");
    /* Calls go first, so that two reports on one subject are matched in the order they came. */
    LIST_EACH(link, points) {
        const struct data_point *point = CONTAINER_OF(link, struct data_point, link);
        if (point->experiment && !db->failed)
            add_call(&in, point);
    }
    LIST_EACH(link, points) {
        const struct data_point *point = CONTAINER_OF(link, struct data_point, link);
        if (point->experiment || db->failed || add_report(&in, point))
            continue;
        link_remove(link);
        list_append(unmatched, link);
    }
    finish(&in);
}
