#include "core/policy/scheduler/sharing.h"

#include <stdlib.h>

#include "lib/base/varint.h"

#define FIGURE_MAX (INT64_C(1) << 55) /* so that sums over all nodes cannot overflow */

enum { LEAST_BLIND_LIMIT = 8 };

static void replica_window_hear(struct replica_window *window, const struct replica_load *others) {
    window->background_whole.had_trouble |= others->troubles > window->others.troubles;
    /* The first report after a gap only sets the mark. */
    for (int kind = 0; kind < 2; kind++) {
        int64_t taken_in = MAX(others->taken_in[kind] - window->others.taken_in[kind], 0);
        if (window->others.taken_in[kind])
            window->engine.work.of[prompt_unit(kind)] += (double)taken_in;
    }
    window->others = *others;
    window->blind_limit = window->surveyed_at = 0;
}

/* Foreground that was on other nodes is taken to stay, so background grows no further. */
static void replica_window_partition(struct replica_window *window) {
    const struct replica_load *was = &window->others;
    if (was->ttft_target && !window->blind_limit)
        window->blind_limit = MAX(window->in_flight / 2, LEAST_BLIND_LIMIT);
    window->others = (struct replica_load){.troubles = was->troubles,
                                           .full_at = was->full_at,
                                           .ttft_target = was->ttft_target,
                                           .step_limit = was->step_limit,
                                           .step_ceiling = was->step_ceiling,
                                           .room = was->room + was->protected_count,
                                           .room_tokens = was->room_tokens + was->protected_tokens};
    window->surveyed_at = 0;
}

void scheduler_partition(struct scheduler *scheduler, int64_t nodes) {
    scheduler->nodes_partitioned = nodes;
    scheduler->is_shared = true;
    scheduler->peer_count = 0;
    rate_meter_partition(&scheduler->meter, nodes);
    for (size_t i = 0; i < scheduler->replica_count; i++)
        replica_window_partition(&scheduler->windows[i]);
}

void scheduler_report(struct scheduler *scheduler, struct scheduler_report *report, int64_t now) {
    report->meter = rate_meter_report(&scheduler->meter, now);
    for (size_t i = 0; i < scheduler->replica_count; i++) {
        struct replica_window *window = &scheduler->windows[i];
        int64_t urgent = window->foreground_in_flight,
                background = scheduler->wanting[RANK_BACKGROUND][i];
        for (int rank = 0; rank < RANK_BACKGROUND; rank++)
            urgent += scheduler->wanting[rank][i];
        replica_survey_room(window, now);
        int64_t demand = urgent + window->in_flight - window->foreground_in_flight + background;
        report->windows[i] = (struct replica_window_report){
            .claim = MAX(window->in_flight,
                         MAX(scheduler_places(scheduler, window), window->wanted_places)),
            .urgent =
                urgent + (background && scheduler_is_overdue(scheduler, RANK_BACKGROUND, now)),
            .demand = demand,
            .load = window->own};
    }
}

/* Raises the shares evenly, each up to its cap, until `*left` is gone. */
static void fill(int64_t *shares, const int64_t *caps, size_t count, size_t first, int64_t *left) {
    for (int64_t unfilled = 1; *left && unfilled;) {
        unfilled = 0;
        for (size_t i = 0; i < count; i++)
            unfilled += shares[i] < caps[i];
        int64_t portion = MAX(*left / MAX(unfilled, 1), 1);
        for (size_t step = 0; step < count; step++) {
            size_t i = (first + step) % count;
            int64_t given = MAX(MIN(MIN(portion, caps[i] - shares[i]), *left), 0);
            shares[i] += given;
            *left -= given;
        }
    }
}

static size_t rank_of(const struct scheduler_report *reports, size_t count, size_t index) {
    size_t rank = 0;
    for (size_t i = 0; i < count; i++)
        rank += reports[i].node < reports[index].node;
    return rank;
}

/* Foreground first, then background; what nobody wants is spread, so that a call finds a place. */
static int64_t fair_share(const struct scheduler_report *reports, size_t count, size_t replica,
                          int64_t left, int64_t turn) {
    int64_t shares[NODES_MAX] = {0}, caps[3][NODES_MAX] = {0};
    for (size_t i = 0; i < count; i++) {
        size_t rank = rank_of(reports, count, i);
        caps[0][rank] = reports[i].windows[replica].urgent;
        caps[1][rank] = reports[i].windows[replica].demand;
        caps[2][rank] = FIGURE_MAX;
    }
    fill(shares, caps[0], count, (size_t)turn % count, &left);
    fill(shares, caps[1], count, (size_t)turn % count, &left);
    fill(shares, caps[2], count, 0, &left);
    return shares[rank_of(reports, count, 0)];
}

/* A place is used only once it has been claimed, and no other node's claim is seen to cover it. Of
 * two nodes that claim at once, the later sees the earlier, so the sum never passes the limit. */
static bool share_places(struct scheduler *scheduler, const struct scheduler_report *reports,
                         size_t count, size_t replica, int64_t turn) {
    struct replica_window *window = &scheduler->windows[replica];
    int64_t unclaimed = scheduler->concurrency, claimed = reports[0].windows[replica].claim;
    for (size_t i = 1; i < count; i++)
        unclaimed -= reports[i].windows[replica].claim;
    int64_t fair = fair_share(reports, count, replica, scheduler->concurrency, turn);
    window->wanted_places = MAX(MIN(fair, unclaimed), 0);
    window->places = MIN(window->wanted_places, claimed);
    return window->wanted_places > claimed;
}

/* A node's first report only sets the mark from which its use is counted. */
static void hear_meters(struct scheduler *scheduler, const struct scheduler_report *reports,
                        size_t count, int64_t now) {
    struct meter_report others = {.level = {INT64_MAX, INT64_MAX}};
    for (size_t i = 1; i < count; i++) {
        const struct meter_report *meter = &reports[i].meter;
        const struct scheduler_peer *peer = scheduler->peers, *end = peer + scheduler->peer_count;
        while (peer < end && peer->node != reports[i].node)
            peer++;
        for (int unit = 0; unit < RATE_SHARED_COUNT; unit++) {
            others.used[unit] += peer < end ? meter->used[unit] - peer->used[unit] : 0;
            others.level[unit] = MIN(others.level[unit], meter->level[unit]);
            others.foreground[unit] += meter->foreground[unit];
        }
        others.pause = MAX(others.pause, meter->pause);
    }
    rate_meter_hear(&scheduler->meter, &others, (int64_t)count, now);
    if (!scheduler->peers && !(scheduler->peers = calloc(NODES_MAX, sizeof *scheduler->peers)))
        return;
    scheduler->peer_count = count - 1;
    for (size_t i = 1; i < count; i++) {
        scheduler->peers[i - 1].node = reports[i].node;
        memcpy(scheduler->peers[i - 1].used, reports[i].meter.used, sizeof scheduler->peers->used);
    }
}

bool scheduler_hear(struct scheduler *scheduler, const struct scheduler_report *reports,
                    size_t count, int64_t turn, int64_t now) {
    INVARIANT(count && count <= NODES_MAX);
    bool wants_more = false;
    scheduler->nodes_partitioned = 0;
    hear_meters(scheduler, reports, count, now);
    for (size_t replica = 0; replica < scheduler->replica_count; replica++) {
        struct replica_load others = {0};
        for (size_t i = 1; i < count; i++)
            replica_load_add(&others, &reports[i].windows[replica].load);
        replica_window_hear(&scheduler->windows[replica], &others);
        if (scheduler->concurrency > 0)
            wants_more |= share_places(scheduler, reports, count, replica, turn);
    }
    return wants_more;
}

/* Each part of a report is a run of int64_t, stored with its length so that it can grow. */
static void add_figures(struct buf *out, const void *figures, size_t size) {
    varint_add(out, size / sizeof(int64_t));
    for (size_t at = 0; at < size; at += sizeof(int64_t)) {
        int64_t figure;
        memcpy(&figure, (const char *)figures + at, sizeof figure);
        varint_add(out, figure < 0 ? ~((uint64_t)figure << 1) : (uint64_t)figure << 1);
    }
}

static bool take_figures(struct span *bytes, void *figures, size_t size) {
    uint64_t count, stored;
    memset(figures, 0, size);
    if (!varint_take(bytes, &count))
        return false;
    for (size_t at = 0; count--; at += sizeof(int64_t)) {
        if (!varint_take(bytes, &stored))
            return false;
        int64_t magnitude = MIN((int64_t)(stored >> 1), FIGURE_MAX);
        int64_t figure = stored & 1 ? ~magnitude : magnitude;
        if (at < size)
            memcpy((char *)figures + at, &figure, sizeof figure);
    }
    return true;
}

void scheduler_report_encode(const struct scheduler_report *report, size_t replica_count,
                             struct buf *out) {
    add_figures(out, &report->demand, sizeof report->demand);
    add_figures(out, &report->meter, sizeof report->meter);
    for (size_t i = 0; i < replica_count; i++)
        add_figures(out, &report->windows[i], sizeof report->windows[i]);
}

bool scheduler_report_decode(struct span bytes, size_t replica_count,
                             struct scheduler_report *report) {
    bool is_whole = take_figures(&bytes, &report->demand, sizeof report->demand) &&
                    take_figures(&bytes, &report->meter, sizeof report->meter);
    for (size_t i = 0; is_whole && i < replica_count; i++)
        is_whole = take_figures(&bytes, &report->windows[i], sizeof report->windows[i]);
    return is_whole && !bytes.len;
}
