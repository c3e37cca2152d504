#include "features/experiments/peers.h"

#include <inttypes.h>

#include "core/policy/experiment/verdict.h"
#include "lib/base/varint.h"

#define TELL_EVERY_NS (150 * NS_PER_MS)

/* A node reads the others' leases only after it has written its own. So of two that ask for the
 * same money, one at least sees the other. */
static const char exchange[] = "redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])"
                               " redis.call('EXPIRE', KEYS[1], 90 * 86400)"
                               " return redis.call('HVALS', KEYS[1])";

/* Sent as its numbers. `row.started_us` names the node, as it lasts as long as the node's data. */
struct news {
    int64_t spent, lease, seen_us;
    struct experiment_row row;
};
enum { NEWS_NUMBERS = offsetof(struct news, row.workflow) / sizeof(int64_t) };

/* The other nodes' leases are kept beside this node's own, under holders below 0. */
static bool read_own_news(struct database *db, int64_t id, struct news *news) {
    struct statement *sums =
        database_query(db,
                       "SELECT sum(spent), sum(lease), max(seen_us) FROM"
                       " experiment_leases WHERE experiment = ?1 AND holder > 0",
                       SQL_VALUES(SQL_INT(id)));
    if (statement_step(sums))
        *news = (struct news){MAX(statement_int(sums, 0), 0), MAX(statement_int(sums, 1), 0),
                              .seen_us = statement_int(sums, 2)};
    statement_free(sums);
    return experiment_row_read(db, id, &news->row);
}

void peers_tell(const struct steering *s, struct board_entry *entry, struct task *wake) {
    struct peer_link *link = peer_link_of(entry);
    struct news news = {0};
    if ((wake && (link->request.waits || clock_now() < link->tell_at)) ||
        !read_own_news(s->db, entry->id, &news))
        return;
    int64_t numbers[NEWS_NUMBERS];
    struct buf text = buf_with_limit(KIB);
    memcpy(numbers, &news, sizeof numbers);
    for (int i = 0; i < NEWS_NUMBERS; i++)
        varint_add(&text, (uint64_t)numbers[i]);
    char key[64];
    snprintf(key, sizeof key, VALKEY_PREFIX "experiment:%" PRId64, entry->id);
    const struct span words[] = {span_of(key), VALKEY_NUMBER(news.row.started_us), buf_span(&text)};
    link->tell_at = clock_now() + TELL_EVERY_NS;
    link->told_lease = entry->recorded_lease;
    link->agreed_lease = MIN(link->agreed_lease, link->told_lease);
    valkey_request_end(&link->request);
    link->request.wake = wake;
    if (!text.failed)
        valkey_run(s->valkey, wake ? &link->request : NULL, exchange, 1, words, COUNT(words));
    buf_free(&text);
}

static bool decode(struct span text, struct news *news) {
    uint64_t numbers[NEWS_NUMBERS];
    for (int i = 0; i < NEWS_NUMBERS; i++)
        if (!varint_take(&text, &numbers[i]))
            return false;
    memcpy(news, numbers, sizeof numbers);
    return news->spent >= 0 && news->lease >= news->spent && news->row.started_us > 0 &&
           (uint64_t)news->row.stop < STOP_COUNT && (uint64_t)news->row.share_ppm <= PPM;
}

/* The node that found it out has sent the message. */
static void follow(struct experiment_row *row, const struct experiment_row *other) {
    bool holds = experiment_stop_holds(row, other);
    if (other->result == RESULT_WORSE &&
        ((holds && other->stop == STOP_WORSE) || experiment_has_same_test(row, other)))
        row->result = RESULT_WORSE;
    if (other->stop == STOP_SPENT && !row->stop && other->max_nanos == row->max_nanos) {
        row->stop = STOP_SPENT;
        row->is_spent = true;
    } else if (holds && other->stop != STOP_SPENT && row->stop != STOP_WORSE) {
        row->stop = other->stop;
    }
    if (row->promotes && row->set_ppm == other->set_ppm)
        row->share_ppm = MAX(row->share_ppm, other->share_ppm);
}

static bool take_news(struct database *db, int64_t id, const redisReply *reply) {
    struct experiment_row row;
    struct news news;
    database_begin(db);
    bool is_known = experiment_row_read(db, id, &row);
    for (size_t i = 0; is_known && valkey_item(reply, i); i++) {
        if (!decode(valkey_text(valkey_item(reply, i)), &news) ||
            news.row.started_us == row.started_us)
            continue;
        follow(&row, &news.row);
        experiment_lease_save(db, id, -news.row.started_us, news.spent, news.lease, news.seen_us);
    }
    if (is_known)
        experiment_row_save(db, &row);
    return database_commit(db);
}

void peers_hear(const struct steering *s, struct board_entry *entry) {
    struct peer_link *link = peer_link_of(entry);
    const redisReply *reply = link->request.reply;
    if (link->request.waits || !reply)
        return;
    uint64_t hash = 0;
    for (size_t i = 0; valkey_item(reply, i); i++)
        hash += span_hash(valkey_text(valkey_item(reply, i)));
    if (hash == link->heard_hash || take_news(s->db, entry->id, reply)) {
        link->heard_hash = hash;
        link->agreed_lease = link->told_lease;
        link->trusted_until = clock_now() + BLIND_NS;
    }
    valkey_request_end(&link->request);
}

int64_t peers_count(struct database *db, int64_t experiment) {
    return database_number(
        db, "SELECT count(*) FROM experiment_leases WHERE holder < 0 AND experiment = %" PRId64,
        experiment);
}
