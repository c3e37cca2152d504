#include "services/experiments/board.h"

#include <endian.h>
#include <stdlib.h>

#include "lib/base/digest.h"
#include "lib/base/lock.h"
#include "lib/base/log.h"

#define OBSERVED_BYTES_MAX (32 * MIB)
/* A report can overtake its call, which another loop or node has yet to record. */
#define REPORT_WAIT_NS (5 * NS_PER_S)

struct experiments *experiments_new(size_t loop_count) {
    struct experiments *x = calloc(1, sizeof *x + loop_count * sizeof x->loops[0]);
    if (!x)
        return NULL;
    pthread_mutex_init(&x->lock, NULL);
    list_init(&x->points);
    x->loop_count = loop_count;
    for (size_t i = 0; i < loop_count; i++)
        list_init(&x->loops[i].pairs);
    return x;
}

void data_points_free(struct link *list) {
    LIST_EACH(link, list)
        free(CONTAINER_OF(link, struct data_point, link));
    list_init(list);
}

void experiments_free(struct experiments *x) {
    if (!x)
        return;
    data_points_free(&x->points);
    MAP_EACH(node, &x->entries)
        free(MAP_ITEM(node, struct board_entry, node));
    map_free(&x->entries);
    pthread_mutex_destroy(&x->lock);
    free(x);
}

struct board_entry *experiments_entry(struct experiments *x, int64_t id) {
    return MAP_FIND(&x->entries, MAP_KEY(id), struct board_entry, node);
}

struct exposure experiments_exposure(struct experiments *x, int64_t id) {
    HOLD_LOCK(&x->lock);
    const struct board_entry *entry = experiments_entry(x, id);
    return entry ? entry->exposure : (struct exposure){0};
}

struct grant experiments_reserve(struct experiments *x, int64_t id, enum expense expense,
                                 int64_t most) {
    HOLD_LOCK(&x->lock);
    struct board_entry *entry = experiments_entry(x, id);
    return entry && entry->exposure.wants_pairs
               ? spending_reserve(&entry->spending, expense, most, clock_now())
               : (struct grant){GRANT_NONE, 0};
}

void experiments_settle(struct experiments *x, int64_t id, enum expense expense, struct grant grant,
                        int64_t cost, bool fell_short) {
    HOLD_LOCK(&x->lock);
    struct board_entry *entry = experiments_entry(x, id);
    if (entry)
        spending_settle(&entry->spending, expense, grant, cost, fell_short);
}

static void move_text(struct span *text, char **room) {
    if (!text->at)
        return;
    text->at = memcpy(*room, text->at, text->len);
    *room += text->len;
}

static bool enqueue(struct experiments *x, struct data_point *point) {
    HOLD_LOCK(&x->lock);
    if (x->observed_bytes + point->size > OBSERVED_BYTES_MAX)
        return false;
    x->observed_bytes += point->size;
    list_append(&x->points, &point->link);
    return true;
}

void experiments_observe(struct experiments *x, const struct data_point *point) {
    static _Atomic int64_t logged_at;
    size_t size = sizeof *point + point->tenant.len;
    for (int i = 0; i < EXAMPLE_TEXTS; i++)
        size += point->example[i].len;
    struct data_point *copy = malloc(size);
    if (!copy)
        return;
    char *room = (char *)(copy + 1);
    *copy = *point;
    copy->size = size;
    move_text(&copy->tenant, &room);
    for (int i = 0; i < EXAMPLE_TEXTS; i++)
        move_text(&copy->example[i], &room);
    if (enqueue(x, copy))
        return;
    free(copy);
    if (log_is_due(&logged_at))
        log_line(LOG_WARNING, "the experiments' database is behind, so they leave some calls out");
}

/* It is the same on every node, and is above 0. It is 0 without memory. */
static int64_t hash_names(int64_t seed, struct span first, struct span second) {
    struct digest digest;
    uint64_t bytes = htole64((uint64_t)seed);
    if (!digest_fields((struct span[]){MAP_KEY(bytes), first, second}, 3, &digest))
        return 0;
    return (int64_t)(le64toh(digest_hash(&digest)) >> 1 | 1);
}

int64_t experiments_unit(int64_t id, struct span tenant, struct span user, struct span run,
                         int64_t call) {
    int64_t kind = user.len ? 0 : run.len ? 1 : 2;
    return hash_names(id ^ kind, tenant, user.len ? user : run.len ? run : MAP_KEY(call));
}

/* Calls' ids are above 0. */
int64_t experiments_run_subject(struct span tenant, struct span run) {
    return -hash_names(0, tenant, run);
}

void experiments_report(struct experiments *x, int64_t subject, enum criterion criterion,
                        double score) {
    if (x && x->has_canaries)
        experiments_observe(x, &(struct data_point){.call = subject,
                                                    .criterion = criterion,
                                                    .score = score,
                                                    .expires_at = clock_now() + REPORT_WAIT_NS});
}

bool experiments_take(struct experiments *x, struct link *list, size_t most) {
    HOLD_LOCK(&x->lock);
    for (struct link *link; most && (link = list_shift(&x->points)); most--) {
        x->observed_bytes -= CONTAINER_OF(link, struct data_point, link)->size;
        list_append(list, link);
    }
    return !list_is_empty(&x->points);
}
