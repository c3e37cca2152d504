/* json_schema.h: the table of keys as a JSON Schema, for editors. Any thread.
 * It checks names, types and ranges; rules between keys are for `pacer check`. */
#pragma once
#include <jansson.h>

/* The caller owns the result. NULL without memory. */
json_t *config_json_schema(void);
