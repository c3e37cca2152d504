/* judging.h: what a judging model is shown, and what it answers. Pure functions.
 * The caller owns the buffers, whose `failed` tells of any failure. */
#pragma once
#include "core/api/api.h"
#include "lib/json/node.h"

/* Of a request, and of each answer. Longer text loses its middle. */
#define JUDGING_TEXT_MAX (48 * KIB)

/* Adds the request as JSON, without its model, its user and its inline files. */
void judging_add_request(struct buf *out, const struct jnode *body);
/* Adds a whole reply's text and tool calls. */
void judging_add_answer(struct buf *out, enum api api, const struct jnode *reply);

/* A chat request. The three texts go in as JSON strings, so none can pose as another, or as the
 * instruction. `rubric` may be NULL. */
void judging_write_body(struct buf *out, const char *model, const char *rubric, struct span request,
                        struct span first, struct span second);
/* From the judge's text: a score from 0 to 1 for each answer. False if it gave none. */
MUST_USE bool judging_read_scores(struct span text, double scores[2]);
