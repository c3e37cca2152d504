/* yaml_name.h: a name as a key in the YAML that pacer suggests. Pure functions. */
#pragma once
#include "lib/base/buf.h"

/* Whether a configuration can hold it at all. A caller may give a name that it cannot. */
bool yaml_name_fits(struct span name);
/* Whether every reader of YAML takes it, without quotes, for that very text. */
bool yaml_name_is_plain(struct span name);
/* So that no name can be read as a number or as more YAML, or steer a terminal. */
void yaml_name_add_quoted(struct buf *out, struct span name);
