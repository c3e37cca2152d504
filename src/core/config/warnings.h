/* warnings.h: what is valid in a configuration, but is unlikely to do what its author wants.
 * Any thread. A message lasts only through its callback. It holds names from the file, so make it
 * printable before it goes to a terminal. */
#pragma once
#include "core/config/config.h"

void config_warnings(const struct config *config, void (*warn)(void *context, const char *message),
                     void *context);
