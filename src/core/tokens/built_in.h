/* built_in.h: the rank files inside the program. Constant data, which takes no memory until read.
 * Private to tokens/. */
#pragma once
#include "lib/base/span.h"

enum built_in { BUILT_IN_O200K, BUILT_IN_CL100K, BUILT_IN_COUNT };

/* Absent in a build without them. */
struct span built_in_ranks(enum built_in which);
