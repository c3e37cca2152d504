#include "stored.h"

#include <unistd.h>

#include "lib/db/directory.h"
#include "services/cache/registry_rows.h"

static struct registry_rows rows;

static void open_rows(void) {
    struct error error;
    close(directory_claim(data_dir, &error));
    assert_true(database_open(&rows.db, LOCATED(data_dir), &registry_layout, DATABASE_WRITE));
    database_begin(&rows.db);
    registry_rows_prepare(&rows, true);
}

static void close_rows(void) {
    assert_true(database_commit(&rows.db));
    database_close(&rows.db);
}

/* It expires at its number. */
static struct registry_entry entry_of(enum registry_kind kind, int64_t number, char value) {
    struct registry_entry entry = {.kind = kind, .expires_us = number, .value.bytes = {value}};
    memcpy(entry.key.bytes, &number, sizeof number);
    return entry;
}

/* Its value, or 0. */
static int find(enum registry_kind kind, int64_t number, int64_t now_us) {
    struct registry_entry entry = entry_of(kind, number, 0);
    registry_rows_find(&rows, &entry, 1, now_us);
    return entry.is_found ? entry.value.bytes[0] : 0;
}

static void the_last_value_holds_until_it_expires_or_its_writer_removes_it(void **state) {
    (void)state;
    open_rows();
    struct registry_entry twice[] = {entry_of(REGISTRY_ISSUER, 10, 'a'),
                                     entry_of(REGISTRY_ISSUER, 10, 'b')};
    registry_rows_put(&rows, twice, COUNT(twice));
    assert_int_equal(find(REGISTRY_ISSUER, 10, 9), 'b');
    assert_int_equal(find(REGISTRY_ISSUER, 10, 10), 0);
    assert_int_equal(find(REGISTRY_IDEMPOTENCY, 10, 9), 0);
    registry_rows_remove(&rows, &twice[0]);
    assert_int_equal(find(REGISTRY_ISSUER, 10, 9), 'b');
    registry_rows_remove(&rows, &twice[1]);
    assert_int_equal(find(REGISTRY_ISSUER, 10, 9), 0);
    close_rows();
}

static void a_full_kind_gives_up_its_oldest_and_spares_the_other(void **state) {
    (void)state;
    enum { BATCH = 500, ALL = 16 * BATCH };
    static struct registry_entry batch[BATCH];
    open_rows();
    for (int64_t first = 1; first <= ALL; first += BATCH) {
        for (int64_t i = 0; i < BATCH; i++)
            batch[i] = entry_of(REGISTRY_ISSUER, first + i, 'a');
        registry_rows_put(&rows, batch, BATCH);
    }
    batch[0] = entry_of(REGISTRY_IDEMPOTENCY, 1, 'k');
    registry_rows_put(&rows, batch, 1);
    bool was_full;
    assert_int_equal(registry_rows_trim(&rows, REGISTRY_ISSUER, 100, 10 * ALL, &was_full), 100);
    assert_false(was_full);
    assert_int_equal(registry_rows_trim(&rows, REGISTRY_ISSUER, 100, 100, &was_full),
                     REGISTRY_TRIMMED_MAX);
    assert_true(was_full);
    assert_int_equal(find(REGISTRY_ISSUER, 100 + REGISTRY_TRIMMED_MAX, 0), 0);
    assert_int_equal(find(REGISTRY_ISSUER, 101 + REGISTRY_TRIMMED_MAX, 0), 'a');
    assert_int_equal(find(REGISTRY_IDEMPOTENCY, 1, 0), 'k');
    close_rows();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(the_last_value_holds_until_it_expires_or_its_writer_removes_it),
        scratch_test(a_full_kind_gives_up_its_oldest_and_spares_the_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
