#include "services/auth/tenant_reader.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>

#include "lib/db/backend.h"
#include "lib/db/directory.h"
#include "lib/db/postgres.h"

static void load_beside(struct key_index *index, struct database *traces) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", traces->name);
    struct location location = {.data_dir = dirname(path)};
    if (!directory_has(location.data_dir, keys_layout.file))
        return;
    struct database file;
    if (database_open(&file, &location, &keys_layout, DATABASE_READ))
        key_index_load_tenants(index, &file, NONE);
    if (file.failed)
        database_record_failure(traces, false, "%s", file.error.message);
    database_close(&file);
}

struct key_index *tenants_read(struct database *traces) {
    struct key_index *index = key_index_new();
    if (!index)
        database_fail(traces, DATABASE_NO_MEMORY);
    else if (!database_is_shared(traces))
        load_beside(index, traces);
    else if (database_number(traces, "SELECT count(to_regclass('tenants'))") > 0)
        key_index_load_tenants(index, traces, NONE);
    if (!traces->failed)
        return index;
    key_index_free(index);
    return NULL;
}
