#include "features/experiments/strata.h"

#include <math.h>

#include "core/trace/wire.h"
#include "features/experiments/peers.h"

#define RECORD_MAX (256 * KIB)
/* Those with fewer reports than this many others cannot decide anything alone. */
enum { TENANTS_MAX = 256 };

_Static_assert(sizeof(struct unit) == 26 * sizeof(double) &&
                   sizeof(struct tally) == 688 * sizeof(double),
               "their layout is stored");

void doubles_encode(const void *doubles, size_t size, struct buf *out) {
    const double *values = doubles;
    for (size_t i = 0; i < size / sizeof *values; i++)
        if (values[i] != 0)
            wire_add_real(out, i, values[i]);
}

void doubles_decode(struct database *db, void *doubles, size_t size, struct span bytes) {
    double *values = doubles;
    for (struct wire_value value; bytes.len && !db->failed;)
        if (!wire_take(&bytes, &value) || value.tag >= size / sizeof *values ||
            !wire_to_real(&value, &values[value.tag]) || !isfinite(values[value.tag]))
            database_fail(db, DATABASE_BAD_ROW);
}

void stored_tally_read(struct database *db, int64_t stratum, struct span tenant,
                       struct stored_tally *stored) {
    struct statement *row = database_query(
        db, "SELECT tally, times FROM experiment_tallies WHERE stratum = ?1 AND tenant = ?2",
        SQL_VALUES(SQL_INT(stratum), SQL_TEXT(tenant)));
    if (statement_step(row)) {
        doubles_decode(db, &stored->tally, sizeof stored->tally, statement_bytes(row, 0));
        struct span times = statement_bytes(row, 1);
        for (int side = 0; side < SIDE_COUNT; side++)
            if (!histogram_merge_encoded(&stored->times[side], &times))
                database_fail(db, DATABASE_BAD_ROW);
    }
    statement_free(row);
}

void stored_tally_write(struct database *db, int64_t stratum, struct span tenant,
                        const struct stored_tally *stored) {
    struct buf tally = buf_with_limit(RECORD_MAX), times = tally;
    doubles_encode(&stored->tally, sizeof stored->tally, &tally);
    for (int side = 0; side < SIDE_COUNT; side++)
        histogram_encode(&stored->times[side], &times);
    if (tally.failed || times.failed)
        database_fail(db, DATABASE_NO_MEMORY);
    int64_t reports = tenant.len ? llround(tally_reports(&stored->tally)) : 0;
    database_change(db,
                    "INSERT INTO experiment_tallies VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT"
                    " (stratum, tenant) DO UPDATE SET reports = ?3, tally = ?4, times = ?5",
                    SQL_VALUES(SQL_INT(stratum), SQL_TEXT(tenant), SQL_INT(reports),
                               SQL_BLOB(buf_span(&tally)), SQL_BLOB(buf_span(&times))));
    buf_free(&tally);
    buf_free(&times);
}

void stored_tally_free(struct stored_tally *stored) {
    for (int side = 0; side < SIDE_COUNT; side++)
        histogram_free(&stored->times[side]);
}

static bool has_several_tenants(struct database *db, const int64_t *ids, size_t count) {
    char first[IDENTIFIER_MAX + 1] = "";
    bool has_several = false;
    for (size_t i = 0; i < count && !has_several; i++) {
        struct statement *rows = database_query(db,
                                                "SELECT tenant FROM experiment_tallies WHERE"
                                                " stratum = ?1 AND tenant <> '' LIMIT 2",
                                                SQL_VALUES(SQL_INT(ids[i])));
        while (statement_step(rows)) {
            if (!*first)
                snprintf(first, sizeof first, "%.*s", SPAN_ARG(statement_bytes(rows, 0)));
            has_several |= !span_is(statement_bytes(rows, 0), first);
        }
        statement_free(rows);
    }
    return has_several;
}

static void load_tenants(struct database *db, struct arena *memory, int64_t id,
                         struct stratum *stratum) {
    int64_t most = MIN(llround(tally_reports(stratum->all)), TENANTS_MAX);
    struct tally *tenants = most > 0 ? arena_array(memory, (size_t)most, sizeof *tenants) : NULL;
    if (!(stratum->tenants = tenants))
        return;
    struct statement *rows = database_query(db,
                                            "SELECT tally FROM experiment_tallies WHERE stratum ="
                                            " ?1 AND reports > 0 ORDER BY reports DESC LIMIT ?2",
                                            SQL_VALUES(SQL_INT(id), SQL_INT(most)));
    while (statement_step(rows))
        doubles_decode(db, &tenants[stratum->tenant_count++], sizeof *tenants,
                       statement_bytes(rows, 0));
    statement_free(rows);
}

/* The earlier shares, the oldest first; then the pairs, and any canary's current share. */
static size_t list_strata(struct database *db, const struct experiment_row *row, int64_t *ids) {
    size_t count = 0;
    struct statement *rows = database_query(
        db,
        "SELECT id FROM (SELECT id, used_us FROM experiment_strata WHERE basis = ?1 AND share_ppm"
        " NOT IN (0, ?2) ORDER BY used_us DESC LIMIT ?3) AS latest ORDER BY used_us",
        SQL_VALUES(SQL_INT(row->basis), SQL_INT(row->share_ppm), SQL_INT(STRATA_MAX - 2)));
    while (statement_step(rows))
        ids[count++] = statement_int(rows, 0);
    statement_free(rows);
    ids[count++] = stratum_id(row->basis, 0);
    if (row->mode == EXPERIMENT_CANARY) /* at a share of 0, one that has nothing */
        ids[count++] = stratum_id(row->basis, row->share_ppm ? row->share_ppm : PPM + 1);
    return count;
}

bool evidence_load(struct loaded_evidence *loaded, struct database *db,
                   const struct experiment_row *row) {
    int64_t ids[STRATA_MAX];
    size_t count = list_strata(db, row, ids);
    *loaded = (struct loaded_evidence){.memory = arena_with_limit(64 * MIB)};
    if (!(loaded->stored = arena_array(&loaded->memory, count, sizeof *loaded->stored)))
        count = 0;
    bool has_several = has_several_tenants(db, ids, count);
    for (size_t i = 0; i < count; i++) {
        stored_tally_read(db, ids[i], SPAN(""), &loaded->stored[i]);
        loaded->strata[i].all = &loaded->stored[i].tally;
        if (has_several)
            load_tenants(db, &loaded->memory, ids[i], &loaded->strata[i]);
    }
    const struct stratum *current = count ? &loaded->strata[count - 1] : NULL;
    loaded->evidence = (struct evidence){
        .margin = (double)row->margin_ppm / PPM,
        .error_budget = row->error_budget_ppm == NONE ? NAN : (double)row->error_budget_ppm / PPM,
        .has_accept = row->has_accept,
        .has_judge = row->has_judge,
        .other_nodes = peers_count(db, row->id),
        .strata = loaded->strata,
        .count = count,
        .pairs = current && row->mode == EXPERIMENT_CANARY ? current - 1 : current,
        .current = current,
        .was_no_worse = row->result == RESULT_NO_WORSE};
    if (loaded->memory.failed)
        database_fail(db, DATABASE_NO_MEMORY);
    return !db->failed;
}

void evidence_free(struct loaded_evidence *loaded) {
    for (size_t i = 0; i < loaded->evidence.count; i++)
        stored_tally_free(&loaded->stored[i]);
    arena_free(&loaded->memory);
}

static void take_tenant_out(struct database *db, int64_t stratum, struct span tenant) {
    struct stored_tally all = {0}, own = {0};
    stored_tally_read(db, stratum, SPAN(""), &all);
    stored_tally_read(db, stratum, tenant, &own);
    tally_merge(&all.tally, &own.tally, -1);
    stored_tally_write(db, stratum, SPAN(""), &all);
    stored_tally_free(&all);
    stored_tally_free(&own);
    database_change(db, "DELETE FROM experiment_tallies WHERE stratum = ?1 AND tenant = ?2",
                    SQL_VALUES(SQL_INT(stratum), SQL_TEXT(tenant)));
    database_change(db, "DELETE FROM experiment_units WHERE stratum = ?1 AND tenant = ?2",
                    SQL_VALUES(SQL_INT(stratum), SQL_TEXT(tenant)));
}

/* A unit's scores carry no time, so later ones go too. */
bool experiments_erase_tenant(struct erasure *erasure) {
    struct database *db = erasure->db;
    const struct value tenant = SQL_TEXT(erasure->tenant);
    database_begin(db);
    struct statement *row = database_query(
        db, "SELECT stratum FROM experiment_tallies WHERE tenant = ?1 LIMIT 1", &tenant, 1);
    int64_t stratum = erasure->tenant.len && statement_step(row) ? statement_int(row, 0) : NONE;
    statement_free(row);
    if (stratum != NONE) {
        take_tenant_out(db, stratum, erasure->tenant);
    } else {
        database_change(db, "DELETE FROM experiment_subjects WHERE tenant = ?1", &tenant, 1);
        database_change(db, "DELETE FROM experiment_examples WHERE tenant = ?1", &tenant, 1);
    }
    return database_commit(db) && stratum != NONE;
}
