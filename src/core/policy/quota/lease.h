/* lease.h: one node's part in an account that several nodes draw on.
 * The account's `struct use` is then this node's view of them all, and the lease is how much more
 * this node may use without asking. Pure functions over plain data. It reads no clock. */
#pragma once
#include "core/policy/quota/quota.h"

enum lease_kind { LEASE_REQUESTS, LEASE_TOKENS, LEASE_CALLS, LEASE_MONEY, LEASE_KINDS };
enum { LEASE_RATES = 2 }; /* the first kinds, which drain */
enum { PERIOD_DAY, PERIOD_MONTH, PERIOD_COUNT };

struct lease {
    struct quota quota; /* of its latest call */
    int64_t room[LEASE_KINDS];
    int64_t size[LEASE_KINDS];  /* the room after the latest answer */
    int64_t usual[LEASE_KINDS]; /* what its latest call took */
    /* Since the latest report: what calls took, and what waiting ones need. Where `least` is left,
     * the store grants `most`, the largest single need, as the last call may pass a limit. */
    int64_t taken[LEASE_KINDS], need[LEASE_KINDS], least[LEASE_KINDS], most[LEASE_KINDS];
    double unreported[LEASE_RATES];
    bool is_unsure; /* the store may have missed or lost some of the minute's use */

    /* This node's own. */
    int64_t in_flight, held, held_tokens;
    int64_t day, spent[PERIOD_COUNT], acknowledged[PERIOD_COUNT];
    int64_t sent[PERIOD_COUNT]; /* in the latest report that may have reached the store */
};

/* Rates' amounts are in thousandths. */
struct lease_report {
    int64_t day, monthly;
    int64_t limits[LEASE_MONEY], spend_limits[PERIOD_COUNT]; /* or NONE */
    int64_t added[LEASE_RATES], at_least[LEASE_RATES];
    int64_t in_flight, held, held_tokens;
    int64_t spent[PERIOD_COUNT], acknowledged[PERIOD_COUNT], sent_before[PERIOD_COUNT];
    int64_t seen[PERIOD_COUNT]; /* of all nodes, for a store that has lost it */
    int64_t kept[LEASE_KINDS], block[LEASE_KINDS], need[LEASE_KINDS];
    int64_t least[LEASE_KINDS], most[LEASE_KINDS];
};

/* Of all nodes. */
struct lease_totals {
    int64_t stamp; /* by the store's clock */
    int64_t day, monthly;
    int64_t per_minute[LEASE_RATES], levels[LEASE_RATES];
    int64_t in_flight, held, held_tokens, spent[PERIOD_COUNT];
};

struct lease_answer {
    struct lease_totals totals;
    int64_t recorded[PERIOD_COUNT]; /* as this node's spend */
    int64_t granted[LEASE_KINDS];
};

void lease_init(struct lease *lease);
/* In place of use_advance. Call this before the others. */
void lease_advance(struct lease *lease, struct use *use, struct quota_time time);

/* Whether the call can go without asking. If not, its need is noted for the next report.
 * `has_place`: it is counted already as a request, and as in flight. */
bool lease_covers(struct lease *lease, const struct estimate *estimate, bool has_place);
/* Books a call's change to `use`. */
void lease_note(struct lease *lease, const struct use *before, const struct use *use);
/* Whether to report at once: it is running low, or so little is left that others may be waiting. */
bool lease_is_urgent(const struct lease *lease);
bool lease_has_room(const struct lease *lease);
/* Own spend that no answer of the store has counted. */
int64_t lease_unconfirmed(const struct lease *lease, int period);
/* Raises its own spend to what its disk has. The store is taken to have been told. */
void lease_restore_own(struct lease *lease, int period, int64_t nanos);
/* After a restart, once its own spend is back. */
void lease_restore_unconfirmed(struct lease *lease, int period, int64_t nanos);

/* Gives up the room beyond a block, or all of it without `wants_block`. */
struct lease_report lease_report(struct lease *lease, const struct use *use, int64_t nodes,
                                 bool wants_block);
/* For a report that is known not to have been stored. */
void lease_take_back(struct lease *lease, const struct lease_report *report);
void lease_take_answer(struct lease *lease, struct use *use, const struct lease_report *report,
                       const struct lease_answer *answer);
/* Totals after another node's report. Unless `is_settled`, only the spend is taken. */
void lease_hear_news(struct lease *lease, struct use *use, const struct lease_totals *totals,
                     bool is_settled);

/* While the store is down, a node takes each of the others to use as much as it does. So together
 * they use what was left. The first gives the use to judge by; the second follows lease_note. */
struct use lease_use_partitioned(const struct lease *lease, const struct use *use, int64_t nodes);
void lease_note_partitioned(struct lease *lease, const struct use *before, struct use *use,
                            int64_t nodes);
