/* cluster.h: the keys under `cluster` (see keys.h). Constant data. */
#pragma once
#include "core/config/keys.h"

extern const struct section cluster_section;
