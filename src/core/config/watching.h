/* watching.h: the keys under `alerts` and `export` (see keys.h). On the loading thread.
 * What it makes belongs to the configuration. */
#pragma once
#include "core/config/keys.h"

extern const struct section alert_section, export_section;

bool read_alerts(struct reader *reader, const struct key *key, const struct node *node,
                 void *field);
