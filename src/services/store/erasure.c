#include "services/store/erasure.h"

#include <stdio.h>

#include "lib/db/postgres.h"

struct erasure_sql erasure_may_match(const struct erasure *erasure, const char *column) {
    struct erasure_sql sql;
    snprintf(sql.text, sizeof sql.text,
             database_is_shared(erasure->db) ? "position(?1 IN %s) > 0" : "instr(%s, ?1) > 0",
             column);
    return sql;
}
