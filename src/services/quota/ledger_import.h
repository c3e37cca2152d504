/* ledger_import.h: fills a new ledger from the spend and traces that were stored before it.
 * Traces give the detail. Stored spend adds only what they do not account for. Blocks. */
#pragma once
#include "services/quota/ledger_table.h"

/* Does nothing the second time. The caller holds the directory's lock. */
MUST_USE bool ledger_import_directory(const char *data_dir, struct error *error);

/* The next two are for PostgreSQL, inside the caller's transaction. This one takes in the traces
 * from before the first ledger began, but for those of a directory that has been imported whole. It
 * does nothing the second time. */
void ledger_import_shared(struct database *db);
/* After an import has been added or replaced. */
void ledger_reconcile_imports(struct database *db);
