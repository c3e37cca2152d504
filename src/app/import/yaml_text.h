/* yaml_text.h: writes a configuration as YAML that a person would go on to edit. Pure. */
#pragma once
#include <jansson.h>

#include "lib/base/buf.h"

/* Text is quoted wherever YAML could read it as anything else. Empty sections are left out. */
void yaml_text_add(struct buf *out, json_t *document);
