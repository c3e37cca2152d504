#include "features/experiments/steering.h"

#include <inttypes.h>
#include <math.h>

#include "features/experiments/intake.h"
#include "features/experiments/page.h"
#include "lib/base/human.h"
#include "lib/base/lock.h"
#include "lib/base/log.h"
#include "lib/json/values.h"

/* A node that holds money says so this often. One that has long been silent has crashed. */
#define RENEW_NS (10 * NS_PER_S)
#define SILENCE_US INT64_C(60000000)

static void others_leases(const struct steering *s, const struct board_entry *entry, int64_t *sum,
                          bool *any_is_open) {
    struct statement *row = database_query(
        s->db,
        "SELECT CAST(sum(lease) AS INTEGER), max(CASE WHEN lease > spent THEN seen_us END)"
        " FROM experiment_leases WHERE experiment = ?1 AND holder <> ?2",
        SQL_VALUES(SQL_INT(entry->id), SQL_INT(entry->holder)));
    bool has_row = statement_step(row);
    *sum = has_row ? MAX(statement_int(row, 0), 0) : 0;
    *any_is_open = s->is_shared && has_row && statement_int(row, 1) > clock_unix_us() - SILENCE_US;
    statement_free(row);
}

static int64_t plan_lease(const struct steering *s, struct board_entry *entry, bool is_last,
                          struct spending *seen) {
    HOLD_LOCK(&s->board->lock);
    int64_t asked = spending_plan(&entry->spending, is_last ? NEVER : clock_now());
    *seen = entry->spending;
    return asked;
}

void steering_renew_lease(const struct steering *s, struct board_entry *entry, bool is_last) {
    struct spending seen;
    int64_t asked = plan_lease(s, entry, is_last, &seen), others, now = clock_now();
    bool is_due = asked > seen.spent && now - entry->recorded_at > RENEW_NS, others_spend;
    bool has_run_out = seen.has_run_out && !seen.held;
    if (asked == entry->recorded_lease && seen.spent == entry->recorded_spent && !is_due &&
        !has_run_out && asked <= seen.lease)
        return;
    database_begin(s->db);
    others_leases(s, entry, &others, &others_spend);
    int64_t granted = seen.cap == NONE ? asked : MIN(asked, seen.cap - others);
    int64_t recorded = MAX(MAX(granted, seen.lease), seen.spent + seen.held);
    experiment_lease_save(s->db, entry->id, entry->holder, seen.spent, recorded, clock_unix_us());
    /* What another node has given back meanwhile may be enough to go on with. */
    bool is_spent = has_run_out && !others_spend && seen.cap - others <= seen.last_lease;
    if (is_spent)
        database_run(s->db,
                     "UPDATE experiments SET is_spent = 1 WHERE id = %" PRId64
                     " AND max_nanos = %" PRId64,
                     entry->id, seen.cap);
    if (!database_commit(s->db))
        return;
    entry->recorded_lease = recorded;
    entry->recorded_spent = seen.spent;
    entry->recorded_at = now;
    entry->needs_look |= is_spent;
    HOLD_LOCK(&s->board->lock);
    int64_t agreed = MAX(peer_link_of(entry)->agreed_lease, seen.lease);
    if (s->valkey && seen.cap != NONE && granted > agreed) /* the rest is still to be told */
        asked = granted = agreed;
    spending_renew(&entry->spending, asked, granted);
    entry->spending.has_run_out &= !has_run_out || others_spend;
}

static void decide(struct experiment_row *row, const struct finding *finding) {
    bool is_canary = row->mode == EXPERIMENT_CANARY;
    if (row->result != RESULT_WORSE)
        row->result = finding->result;
    row->is_judged = finding->is_judged;
    if (row->result == RESULT_WORSE)
        row->stop = STOP_WORSE;
    if (row->stop)
        return;
    if (finding->breaks_budget)
        row->stop = STOP_BUDGET;
    else if (row->is_spent && !(is_canary && row->is_judged))
        row->stop = STOP_SPENT;
    else if (row->promotes && finding->may_grow)
        row->share_ppm = llround(verdict_next_share((double)row->share_ppm / PPM) * PPM);
}

/* The type of the message that the change is worth, with its words; or NULL. */
static const char *news_of(const struct experiment_row *before, const struct experiment_row *after,
                           struct error *words) {
    static const char *const causes[STOP_COUNT] = {
        [STOP_WORSE] = "the candidate is worse",
        [STOP_BUDGET] = "the candidate breaks the workflow's budget",
        [STOP_SPENT] = "it has spent its max_usd",
        [STOP_ADMIN] = "an admin asked for it",
    };
    const char *name = after->workflow;
    if (after->stop && !before->stop) {
        error_format(words, "The experiment on %s has stopped, as %s.", name, causes[after->stop]);
        return "experiment.stopped";
    }
    if (after->share_ppm != before->share_ppm) {
        error_format(words, "The candidate for %s is no worse, and now serves %s of users.", name,
                     human_share((double)after->share_ppm / PPM).text);
        return "experiment.promoted";
    }
    if (after->stop || after->result == before->result || after->result != RESULT_NO_WORSE)
        return NULL;
    error_format(words, "The candidate for %s is no worse.", name);
    return "experiment.decided";
}

static void add_message(struct database *db, const struct experiment_row *row,
                        const struct loaded_evidence *loaded, const char *type, const char *words) {
    struct buf payload = buf_with_limit(16 * MIB);
    json_add_and_free(&payload,
                      json_pack("{ss so so}", "type", type, "timestamp", json_time(clock_unix_us()),
                                "data", experiment_json(db, row, loaded)));
    if (payload.failed)
        database_fail(db, DATABASE_NO_MEMORY);
    outbox_add(&experiment_outbox_rules, db,
               &(struct outbox_message){.webhook = span_of(row->webhook),
                                        .payload = buf_span(&payload),
                                        .text = span_of(words)});
    buf_free(&payload);
}

/* False if there is no news. */
static bool look(struct database *db, const struct experiment_row *before, bool admin_stops,
                 struct error *words) {
    struct loaded_evidence loaded;
    struct experiment_row after = *before;
    const char *type = NULL;
    if (evidence_load(&loaded, db, before)) {
        struct finding finding = verdict_find(&loaded.evidence);
        if (admin_stops)
            after.stop = STOP_ADMIN;
        else
            decide(&after, &finding);
        type = news_of(before, &after, words);
    }
    if (memcmp(before, &after, offsetof(struct experiment_row, workflow)) != 0)
        experiment_row_save(db, &after);
    if (type && *after.webhook)
        add_message(db, &after, &loaded, type, words->message);
    evidence_free(&loaded);
    return type != NULL;
}

void steering_look(const struct steering *s, int64_t id) {
    struct experiment_row row;
    struct error words;
    database_begin(s->db);
    bool is_known = experiment_row_read(s->db, id, &row);
    bool has_news = is_known && look(s->db, &row, false, &words);
    if (is_known && row.examples) /* a reload may have lowered that */
        intake_trim_examples(s->db, id, row.examples);
    if (!database_commit(s->db) || !has_news)
        return;
    s->outbox->look_at = 0;
    log_line(LOG_INFO, "%s", words.message);
}

bool steering_stop(struct database *db, int64_t id) {
    struct experiment_row row;
    struct error words;
    database_begin(db);
    bool has_stopped =
        experiment_row_read(db, id, &row) && !row.stop && look(db, &row, true, &words);
    return database_commit(db) && has_stopped;
}

void steering_publish(const struct steering *s, struct board_entry *entry) {
    struct experiment_row row;
    if (!experiment_row_read(s->db, entry->id, &row))
        return;
    bool needs_pairs = row.mode == EXPERIMENT_SHADOW || (row.has_judge && !row.is_judged);
    bool runs = !row.stop && (!s->valkey || clock_now() < peer_link_of(entry)->trusted_until);
    HOLD_LOCK(&s->board->lock);
    entry->spending.cap = row.max_nanos;
    entry->exposure =
        (struct exposure){runs ? row.share_ppm : 0, runs && needs_pairs && !row.is_spent};
}
