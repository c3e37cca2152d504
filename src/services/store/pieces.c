#include "services/store/pieces.h"

void pieces_add(struct buf *out, struct piece piece) {
    varint_add(out, piece.labels.len);
    buf_add(out, piece.labels);
    varint_add(out, piece.value.len);
    buf_add(out, piece.value);
}

void pieces_add_group(struct buf *out, const struct group *group, struct buf *scratch) {
    buf_clear(scratch);
    aggregate_encode(&group->aggregate, scratch);
    pieces_add(out, (struct piece){group->key, buf_span(scratch)});
    out->failed |= scratch->failed;
}

static inline bool take(struct span *list, struct span *bytes) {
    uint64_t len;
    if (!varint_take(list, &len) || len > list->len)
        return false;
    *bytes = (struct span){list->at, len};
    *list = (struct span){list->at + len, list->len - len};
    return true;
}

bool pieces_next(struct database *db, struct span *list, struct span prefix, struct piece *piece) {
    while (list->len && !db->failed) {
        if (!take(list, &piece->labels) || !take(list, &piece->value))
            database_fail(db, DATABASE_BAD_ROW);
        else if (!prefix.len || span_equal(span_head(piece->labels, prefix.len), prefix))
            return true;
    }
    return false;
}

void piece_visit(const struct summary_scan *scan, int64_t start_us, struct piece piece) {
    struct record labels;
    if (record_decode(&labels, 0, piece.labels))
        scan->visit_rollup(scan->context,
                           &(struct rollup){start_us, false, &labels.trace, piece.value});
    else
        database_fail(scan->db, DATABASE_BAD_ROW);
}

void pieces_visit(const struct summary_scan *scan, int64_t start_us, struct span list) {
    struct buf prefix = traces_tenant_label(scan->db, scan->tenant);
    for (struct piece piece; pieces_next(scan->db, &list, buf_span(&prefix), &piece);)
        piece_visit(scan, start_us, piece);
    buf_free(&prefix);
}

void pieces_erase(const struct erasure *erasure, struct span list, struct buf *kept) {
    struct buf prefix = traces_tenant_label(erasure->db, erasure->tenant);
    for (struct piece piece; pieces_next(erasure->db, &list, SPAN_NONE, &piece);)
        if (!span_equal(span_head(piece.labels, prefix.len), buf_span(&prefix)))
            pieces_add(kept, piece);
    if (kept->failed)
        database_fail(erasure->db, DATABASE_NO_MEMORY);
    buf_free(&prefix);
}
