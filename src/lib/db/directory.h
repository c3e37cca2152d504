/* directory.h: the data directory, which one gateway holds at a time. Blocks; main thread. */
#pragma once
#include "lib/base/buf.h"
#include "lib/base/error.h"

/* Creates the directory and its parents, for this user alone, and takes its lock.
 * Returns the descriptor whose closing releases the lock, or -1. */
int directory_claim(const char *path, struct error *error);
/* Says that the holder keeps its data in PostgreSQL, and leaves the SQLite files alone. */
void directory_mark_shared(int lock_fd);

enum directory_holder { HELD_BY_NONE, HELD_BY_NODE, HELD_WITH_FILES };
enum directory_holder directory_holder(const char *path);
/* On any thread but a loop's. */
bool directory_has(const char *path, const char *file);
/* A small file, whole. A crash cannot leave half of one. Both leave the cause in errno. */
MUST_USE bool directory_read(const char *path, const char *file, struct buf *content);
MUST_USE bool directory_write(const char *path, const char *file, struct span content);
