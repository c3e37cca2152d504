/* tenant_reader.h: the stored tenants, for one that reads traces and has no keystore. Blocks; on
 * the connection's thread. */
#pragma once
#include "services/auth/key_index.h"

/* An index of those that are stored beside the traces, with no keys. The caller frees it. NULL
 * after a failure, which is left in the database. */
struct key_index *tenants_read(struct database *traces);
