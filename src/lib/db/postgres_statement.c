#include "lib/db/postgres_statement.h"

#include <endian.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define SQL_MAX (64 * KIB)
#define ARRAY_BYTES_MAX (256 * MIB)
/* A cursor's first fetch is small, as its rows may be large or the reader soon content. */
#define FETCH_BYTES (512 * KIB)
enum { FETCH_ROWS_FIRST = 16, FETCH_ROWS_MAX = 4096, PARAMETERS_MAX = 1024 };

struct query {
    struct statement base;
    struct buf sql;
    struct value *values;
    size_t value_count;
    PGresult *rows; /* NULL until it has run, and after its last row */
    int row, asked;
    uint64_t cursor; /* its number while it is open, else 0 */
    int64_t changed;
};

static struct query *query_of(struct statement *statement) {
    return CONTAINER_OF(statement, struct query, base);
}

struct statement *postgres_prepare(struct database *db, const char *sql) {
    struct query *query = calloc(1, sizeof *query);
    if (query) {
        *query = (struct query){.base.db = db, .sql = buf_with_limit(SQL_MAX)};
        postgres_respell(&query->sql, sql);
        if (*buf_text(&query->sql) && !query->sql.failed)
            return &query->base;
        postgres_release(&query->base);
    }
    database_fail(db, DATABASE_NO_MEMORY);
    return NULL;
}

static void reset(struct query *query) {
    PQclear(query->rows);
    query->rows = NULL;
    if (query->cursor && !query->base.db->failed && query->base.db->connection)
        database_run(query->base.db, "CLOSE c%" PRIu64, query->cursor);
    query->cursor = 0;
}

void postgres_release(struct statement *statement) {
    struct query *query = query_of(statement);
    reset(query);
    buf_free(&query->sql);
    free(query->values);
    free(query);
}

void postgres_bind(struct statement *statement, const struct value *values, size_t count) {
    struct query *query = query_of(statement);
    INVARIANT(count <= PARAMETERS_MAX);
    reset(query);
    if (count > query->value_count) {
        free(query->values);
        query->values = calloc(count, sizeof *values);
        query->value_count = query->values ? count : 0;
    }
    if (count > query->value_count)
        database_fail(statement->db, DATABASE_NO_MEMORY);
    else if (count)
        memcpy(query->values, values, count * sizeof *values);
}

static PGresult *send_with_values(struct query *query, const char *sql, bool may_recur) {
    static const Oid type_oids[] = {
        [VALUE_INTEGER] = OID_INT8, [VALUE_TEXT] = OID_TEXT, [VALUE_BLOB] = OID_BYTEA};
    Oid types[PARAMETERS_MAX];
    const char *starts[PARAMETERS_MAX];
    int lengths[PARAMETERS_MAX], formats[PARAMETERS_MAX];
    uint64_t numbers[PARAMETERS_MAX];
    for (size_t i = 0; i < query->value_count; i++) {
        const struct value *value = &query->values[i];
        struct span bytes = value->bytes.at ? value->bytes : SPAN("");
        if (value->type == VALUE_INTEGER) {
            numbers[i] = htobe64((uint64_t)value->integer);
            bytes = (struct span){(const char *)&numbers[i], 8};
        }
        types[i] = type_oids[value->type];
        starts[i] = value->type == VALUE_NULL ? NULL : bytes.at;
        lengths[i] = (int)MIN(bytes.len, INT_MAX);
        formats[i] = 1;
    }
    struct parameters parameters = {(int)query->value_count, types, starts, lengths, formats};
    return session_query(session_of(query->base.db), sql, &parameters, may_recur);
}

static void fetch(struct query *query) {
    size_t count = FETCH_ROWS_FIRST;
    if (query->rows) {
        size_t fitting = FETCH_BYTES * (size_t)query->asked / PQresultMemorySize(query->rows);
        count = MAX(MIN(MIN(fitting, 8 * (size_t)query->asked), FETCH_ROWS_MAX), 1);
    }
    char sql[64];
    snprintf(sql, sizeof sql, "FETCH %zu FROM c%" PRIu64, count, query->cursor);
    PQclear(query->rows);
    query->rows = session_query(session_of(query->base.db), sql, &(struct parameters){0}, false);
    query->asked = (int)count;
}

static void declare_cursor(struct query *query) {
    struct buf sql = buf_with_limit(2 * SQL_MAX);
    query->cursor = ++session_of(query->base.db)->cursors;
    buf_printf(&sql, "DECLARE c%" PRIu64 " NO SCROLL CURSOR FOR %s", query->cursor,
               buf_text(&query->sql));
    if (!*buf_text(&sql))
        database_fail(query->base.db, DATABASE_NO_MEMORY);
    PQclear(send_with_values(query, buf_text(&sql), false));
    buf_free(&sql);
}

static int64_t rows_changed(PGresult *result) {
    int64_t count;
    return span_to_count(span_of(PQcmdTuples(result)), &count) ? count : 0;
}

static void start(struct query *query) {
    bool is_short = query->base.is_short || span_ends(buf_span(&query->sql), " LIMIT 1");
    const struct session *session = session_of(query->base.db);
    bool may_be_long = session->use == DATABASE_READ ? !is_short : query->base.is_long;
    if (may_be_long && PQtransactionStatus(session->conn) == PQTRANS_INTRANS) {
        declare_cursor(query);
        fetch(query);
    } else {
        query->rows = send_with_values(query, buf_text(&query->sql), true);
        query->changed = rows_changed(query->rows);
    }
}

bool postgres_step(struct statement *statement) {
    struct query *query = query_of(statement);
    if (!query->rows) {
        query->row = 0;
        if (postgres_is_ready(statement->db))
            start(query);
    } else if (++query->row == query->asked && query->cursor) {
        query->row = 0;
        fetch(query);
    }
    if (query->row < PQntuples(query->rows))
        return true;
    reset(query);
    return false;
}

int64_t postgres_changes(struct statement *statement) {
    return query_of(statement)->changed;
}

/* Big-endian and signed. */
static int64_t integer_in(const char *at, size_t len) {
    uint64_t number = len && at[0] & 0x80 ? UINT64_MAX : 0;
    for (size_t i = 0; i < len; i++)
        number = number << 8 | (unsigned char)at[i];
    return (int64_t)number;
}

/* What sum() gives: a count, a weight, a sign and a scale, then digits of base 10,000. */
static long double numeric_in(struct span bytes) {
    if (bytes.len < 8)
        return NAN;
    long double number = 0;
    int64_t exponent = integer_in(bytes.at + 2, 2) + 1;
    for (size_t at = 8; at + 2 <= bytes.len; at += 2, exponent--)
        number = number * 10000 + (long double)integer_in(bytes.at + at, 2);
    number *= powl(10000, (long double)exponent);
    return integer_in(bytes.at + 4, 2) ? -number : number;
}

struct value postgres_column(struct statement *statement, int column, int type) {
    const struct query *query = query_of(statement);
    if (!query->rows || PQgetisnull(query->rows, query->row, column))
        return SQL_NULL;
    struct span bytes = {PQgetvalue(query->rows, query->row, column),
                         (size_t)PQgetlength(query->rows, query->row, column)};
    Oid oid = PQftype(query->rows, column);
    bool is_whole = oid == OID_INT8 || oid == OID_INT4 || oid == OID_INT2 || oid == OID_BOOL;
    bool is_number = is_whole || oid == OID_NUMERIC;
    if (is_number != (type == VALUE_INTEGER)) {
        database_fail(statement->db, DATABASE_BAD_ROW);
        return SQL_NULL;
    }
    if (!is_number)
        return SQL_BLOB(bytes);
    if (is_whole)
        return SQL_INT(integer_in(bytes.at, bytes.len));
    long double number = numeric_in(bytes);
    return fabsl(number) < 0x1p63L ? SQL_INT((int64_t)number) : SQL_NULL;
}

static void add_word(struct buf *out, size_t number) {
    uint32_t word = htobe32((uint32_t)number);
    buf_add(out, (struct span){(const char *)&word, sizeof word});
}

/* One dimension, no nulls, the type, the length, and the first index. */
static struct buf start_array(Oid element, size_t count) {
    struct buf array = buf_with_limit(ARRAY_BYTES_MAX);
    const size_t head[] = {1, 0, element, count, 1};
    for (size_t i = 0; i < COUNT(head); i++)
        add_word(&array, head[i]);
    return array;
}

int64_t postgres_change_items(struct database *db, const char *sql, const struct batch_item *items,
                              size_t count) {
    struct buf ids = start_array(OID_INT8, count), records = start_array(OID_BYTEA, count);
    for (size_t i = 0; i < count; i++) {
        uint64_t id = htobe64((uint64_t)items[i].id);
        add_word(&ids, sizeof id);
        buf_add(&ids, (struct span){(const char *)&id, sizeof id});
        add_word(&records, items[i].record.len);
        buf_add(&records, items[i].record);
    }
    if (ids.failed || records.failed)
        database_fail(db, DATABASE_NO_MEMORY);
    struct parameters parameters = {2, (const Oid[]){OID_INT8_ARRAY, OID_BYTEA_ARRAY},
                                    (const char *const[]){ids.data, records.data},
                                    (const int[]){(int)ids.len, (int)records.len},
                                    (const int[]){1, 1}};
    PGresult *result =
        postgres_is_ready(db) ? session_query(session_of(db), sql, &parameters, true) : NULL;
    int64_t changed = rows_changed(result);
    PQclear(result);
    buf_free(&ids);
    buf_free(&records);
    return changed;
}
