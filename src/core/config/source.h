/* source.h: a configuration file's text on its way into and out of the YAML parser. Any thread.
 * The caller owns every buffer. */
#pragma once
#include "lib/base/buf.h"
#include "lib/base/error.h"

/* Turns the bytes of `file` (UTF-8, or marked UTF-16) into what libyaml accepts, line for line.
 * The braces of each ${VAR} are masked, since libyaml would take them for a map. */
MUST_USE bool source_prepare(struct span bytes, const char *file, struct buf *out,
                             struct error *error);
/* Puts the braces back into a parsed scalar, in place. Returns its new length. */
size_t source_unmask(char *scalar, size_t len);
/* Adds `scalar` with each ${VAR} replaced from the environment, and each $${ by ${. */
MUST_USE bool source_expand(struct span scalar, struct buf *out, struct error *error);
/* The line, from 1, that holds the byte at `offset`. */
int source_line_at(struct span text, size_t offset);

/* Text pasted from a web page or typed through an input method has spaces that YAML takes for
 * letters. They are fine in a value, so ask this only to explain an error. */
bool source_has_odd_space(struct span text);
#define ODD_SPACE_ADVICE "there is a no-break, wide or invisible space here; type a plain space"
