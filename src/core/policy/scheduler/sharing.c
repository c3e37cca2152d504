#include "core/policy/scheduler/sharing.h"

#include <stdlib.h>

#include "lib/base/varint.h"

#define FIGURE_MAX (INT64_C(1) << 55) /* so that sums over all nodes cannot overflow */

enum { LEAST_BLIND_LIMIT = 8 };

static void lane_load_add(struct lane_load *sum, const struct lane_load *load) {
    sum->in_flight += MAX(load->in_flight, 0);
    sum->awaiting_count += load->awaiting_count;
    sum->running_count += MAX(load->running_count, 0);
    sum->ttft_target = least_known(sum->ttft_target, load->ttft_target);
    sum->unloaded_tpot = least_known(sum->unloaded_tpot, load->unloaded_tpot);
    sum->delay = MAX(sum->delay, load->delay);
    sum->slow += load->slow;
    sum->troubles += load->troubles;
}

static void lane_hear(struct lane *lane, const struct lane_load *others) {
    lane->background_whole.had_trouble |= others->troubles > lane->others.troubles;
    lane->others = *others;
    lane->blind_limit = 0;
}

/* Foreground that was on other nodes is taken to stay, so background grows no further. */
static void lane_go_apart(struct lane *lane) {
    if (lane->others.ttft_target && !lane->blind_limit)
        lane->blind_limit = MAX(lane->in_flight, LEAST_BLIND_LIMIT);
    lane->others = (struct lane_load){.ttft_target = lane->others.ttft_target,
                                      .troubles = lane->others.troubles};
}

void gate_go_apart(struct gate *gate, int64_t nodes) {
    gate->nodes_apart = nodes;
    gate->is_shared = true;
    gate->peer_count = 0;
    rate_meter_go_apart(&gate->meter, nodes);
    for (size_t i = 0; i < gate->lane_count; i++)
        lane_go_apart(&gate->lanes[i]);
}

void gate_report(struct gate *gate, struct gate_report *report, int64_t now) {
    report->meter = rate_meter_report(&gate->meter, now);
    for (size_t i = 0; i < gate->lane_count; i++) {
        struct lane *lane = &gate->lanes[i];
        int64_t urgent = lane->foreground_in_flight,
                background = gate->wanting[CLASS_BACKGROUND][i];
        for (int class = 0; class < CLASS_BACKGROUND; class ++)
            urgent += gate->wanting[class][i];
        int64_t demand = urgent + lane->in_flight - lane->foreground_in_flight + background;
        report->lanes[i] = (struct lane_report){
            .claim = MAX(lane->in_flight, MAX(gate_places(gate, lane), lane->wanted_places)),
            .urgent = urgent + (background && gate_background_is_overdue(gate, now)),
            .demand = demand,
            .load = lane_report_load(lane, now)};
    }
}

/* Raises the shares evenly, each up to its cap, until `*left` is gone. */
static void fill(int64_t *shares, const int64_t *caps, size_t count, size_t first, int64_t *left) {
    for (int64_t hungry = 1; *left && hungry;) {
        hungry = 0;
        for (size_t i = 0; i < count; i++)
            hungry += shares[i] < caps[i];
        int64_t portion = MAX(*left / MAX(hungry, 1), 1);
        for (size_t step = 0; step < count; step++) {
            size_t i = (first + step) % count;
            int64_t given = MAX(MIN(MIN(portion, caps[i] - shares[i]), *left), 0);
            shares[i] += given;
            *left -= given;
        }
    }
}

static size_t rank_of(const struct gate_report *reports, size_t count, size_t index) {
    size_t rank = 0;
    for (size_t i = 0; i < count; i++)
        rank += reports[i].node < reports[index].node;
    return rank;
}

/* Foreground first, then background; what nobody wants is spread, so that a call finds a place. */
static int64_t fair_share(const struct gate_report *reports, size_t count, size_t replica,
                          int64_t left, int64_t turn) {
    int64_t shares[NODES_MAX] = {0}, caps[3][NODES_MAX] = {0};
    for (size_t i = 0; i < count; i++) {
        size_t rank = rank_of(reports, count, i);
        caps[0][rank] = reports[i].lanes[replica].urgent;
        caps[1][rank] = reports[i].lanes[replica].demand;
        caps[2][rank] = FIGURE_MAX;
    }
    fill(shares, caps[0], count, (size_t)turn % count, &left);
    fill(shares, caps[1], count, (size_t)turn % count, &left);
    fill(shares, caps[2], count, 0, &left);
    return shares[rank_of(reports, count, 0)];
}

/* A place is used only once it has been claimed, and no other node's claim is seen to cover it. Of
 * two nodes that claim at once, the later sees the earlier, so the sum never passes the limit. */
static bool share_places(struct gate *gate, const struct gate_report *reports, size_t count,
                         size_t replica, int64_t turn) {
    struct lane *lane = &gate->lanes[replica];
    int64_t unclaimed = gate->concurrency, claimed = reports[0].lanes[replica].claim;
    for (size_t i = 1; i < count; i++)
        unclaimed -= reports[i].lanes[replica].claim;
    int64_t fair = fair_share(reports, count, replica, gate->concurrency, turn);
    lane->wanted_places = MAX(MIN(fair, unclaimed), 0);
    lane->places = MIN(lane->wanted_places, claimed);
    return lane->wanted_places > claimed;
}

/* A node's first report only sets the mark from which its use is counted. */
static void hear_meters(struct gate *gate, const struct gate_report *reports, size_t count,
                        int64_t now) {
    struct meter_report others = {.level = {INT64_MAX, INT64_MAX}};
    for (size_t i = 1; i < count; i++) {
        const struct meter_report *meter = &reports[i].meter;
        const struct gate_peer *peer = gate->peers, *end = peer + gate->peer_count;
        while (peer < end && peer->node != reports[i].node)
            peer++;
        for (int unit = 0; unit < RATE_SHARED_COUNT; unit++) {
            others.used[unit] += peer < end ? meter->used[unit] - peer->used[unit] : 0;
            others.level[unit] = MIN(others.level[unit], meter->level[unit]);
            others.foreground[unit] += meter->foreground[unit];
        }
        others.pause = MAX(others.pause, meter->pause);
    }
    rate_meter_hear(&gate->meter, &others, (int64_t)count, now);
    if (!gate->peers && !(gate->peers = calloc(NODES_MAX, sizeof *gate->peers)))
        return;
    gate->peer_count = count - 1;
    for (size_t i = 1; i < count; i++) {
        gate->peers[i - 1].node = reports[i].node;
        memcpy(gate->peers[i - 1].used, reports[i].meter.used, sizeof gate->peers->used);
    }
}

bool gate_hear(struct gate *gate, const struct gate_report *reports, size_t count, int64_t turn,
               int64_t now) {
    INVARIANT(count && count <= NODES_MAX);
    bool wants_more = false;
    gate->nodes_apart = 0;
    hear_meters(gate, reports, count, now);
    for (size_t replica = 0; replica < gate->lane_count; replica++) {
        struct lane_load others = {0};
        for (size_t i = 1; i < count; i++)
            lane_load_add(&others, &reports[i].lanes[replica].load);
        lane_hear(&gate->lanes[replica], &others);
        if (gate->concurrency > 0)
            wants_more |= share_places(gate, reports, count, replica, turn);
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

void gate_report_encode(const struct gate_report *report, size_t lane_count, struct buf *out) {
    add_figures(out, &report->demand, sizeof report->demand);
    add_figures(out, &report->meter, sizeof report->meter);
    for (size_t i = 0; i < lane_count; i++)
        add_figures(out, &report->lanes[i], sizeof report->lanes[i]);
}

bool gate_report_decode(struct span bytes, size_t lane_count, struct gate_report *report) {
    bool is_whole = take_figures(&bytes, &report->demand, sizeof report->demand) &&
                    take_figures(&bytes, &report->meter, sizeof report->meter);
    for (size_t i = 0; is_whole && i < lane_count; i++)
        is_whole = take_figures(&bytes, &report->lanes[i], sizeof report->lanes[i]);
    return is_whole && !bytes.len;
}
