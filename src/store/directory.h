/* directory.h: the data directory, which one gateway holds at a time. Blocks; main thread. */
#pragma once
#include "base/error.h"

/* Creates the directory and its parents, for this user alone, and takes its lock.
 * Returns the descriptor whose closing releases the lock, or -1. */
int directory_claim(const char *path, struct error *error);
