/* expect.h: what a right answer to a prompt looks like. One thread at a time. Owns its parts;
 * a zeroed one expects nothing. */
#pragma once
#include <jansson.h>

#include "lib/json/regex.h"

struct expect {
    json_t *contains; /* a list of strings */
    struct regex *regex;
    json_t *fields;
};

enum expect_kind { EXPECT_CONTAINS, EXPECT_REGEX, EXPECT_JSON, EXPECT_KIND_COUNT };

/* Adds one condition from plain text. Errors don't quote it. */
MUST_USE bool expect_add(struct expect *expect, enum expect_kind kind, struct span text,
                         struct error *error);
/* Adds conditions from JSON: a string or list to be contained, or {contains, regex, json}. */
MUST_USE bool expect_add_json(struct expect *expect, struct span json, struct error *error);
bool expect_is_set(const struct expect *expect);
bool expect_is_met(const struct expect *expect, struct span answer);
void expect_free(struct expect *expect);
