/* custom.h: the `read` of budget keys that have a form of their own (see keys.h).
 * On the loading thread. What they make belongs to the configuration, even after a failure. */
#pragma once
#include "core/config/reader.h"

bool read_messages(struct reader *reader, const struct key *key, const struct node *map,
                   void *field);
bool read_accept(struct reader *reader, const struct key *key, const struct node *map, void *field);
bool read_schema(struct reader *reader, const struct key *key, const struct node *map, void *field);
