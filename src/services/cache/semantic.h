/* semantic.h: finds the stored answer whose question means the same. Any thread. */
#pragma once
#include "services/cache/cache.h"
#include "services/cache/hasher.h"

enum { SEMANTIC_DIMENSIONS_MAX = 4096 };

/* Adds what embeddings are nearly blind to, and so must be equal: the text's numbers, in order, and
 * how many negations it has. Only English words are known. */
void semantic_add_guard(struct hasher *h, struct span text);
/* Reads a JSON list of numbers as a vector of length 1. Returns its dimensions, or 0. */
size_t semantic_read_vector(struct span list, float vector[SEMANTIC_DIMENSIONS_MAX]);
/* The nearest among the newest of a family, if its cosine reaches the threshold. The caller gets a
 * reference. The work is bounded, and done outside the cache's lock. */
struct cache_entry *semantic_find(struct cache *cache, const struct cache_entry *question,
                                  double threshold, int64_t since, int64_t now);
