/* secret.h: the data directory's own random key, made at first start and kept from then on.
 * Blocks; main thread, while the directory is held. */
#pragma once
#include "base/digest.h"
#include "base/error.h"

MUST_USE bool secret_load(const char *data_dir, struct digest *secret, struct error *error);
