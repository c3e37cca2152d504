/* pieces.h: a stored list of pairs, each of some labels (a record) and a value. Where the labels
 * name a tenant, that comes first in them. On the connection's thread. */
#pragma once
#include "lib/base/varint.h"
#include "services/store/rollups.h"

struct piece {
    struct span labels, value;
};

void pieces_add(struct buf *out, struct piece piece);
void pieces_add_group(struct buf *out, const struct group *group, struct buf *scratch);
/* Takes the next whose labels start with `prefix`. False at the end, or if the list is damaged,
 * which fails the database. */
bool pieces_next(struct database *db, struct span *list, struct span prefix, struct piece *piece);

/* Whom a scan is about, and where it takes what it finds. */
struct summary_scan {
    struct database *db;
    struct span tenant; /* absent for all */
    rollup_visitor *visit_rollup;
    trace_visitor *visit_trace;
    void *context;
};
/* For a piece whose value is an aggregate, and for a list of them. */
void piece_visit(const struct summary_scan *scan, int64_t start_us, struct piece piece);
void pieces_visit(const struct summary_scan *scan, int64_t start_us, struct span list);

/* Copies those of the other tenants. */
void pieces_erase(const struct erasure *erasure, struct span list, struct buf *kept);
