/* finish.h: the `finish` of each section that has one (see keys.h). On the loading thread.
 * The origins and TLS settings that they make belong to the configuration, even after a failure. */
#pragma once
#include "core/config/reader.h"

bool finish_upstream(struct reader *reader, const struct node *map, void *target);
bool finish_webhook(struct reader *reader, const struct node *map, void *target);
bool finish_context(struct reader *reader, const struct node *map, void *target);
bool finish_similar(struct reader *reader, const struct node *map, void *target);
bool finish_classify(struct reader *reader, const struct node *map, void *target);
bool finish_workflow(struct reader *reader, const struct node *map, void *target);
bool finish_config(struct reader *reader, const struct node *map, void *target);
