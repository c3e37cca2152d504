/* secret.h: the data directory's random key, made at first start and kept from then on, unless a
 * cluster's takes its place. Blocks; while the directory is held. */
#pragma once
#include "lib/base/digest.h"
#include "lib/base/error.h"

MUST_USE bool secret_load(const char *data_dir, struct digest *secret, struct error *error);
MUST_USE bool secret_save(const char *data_dir, const struct digest *secret, struct error *error);
