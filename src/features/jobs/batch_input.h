/* batch_input.h: reads a batch's input file, JSON Lines of {custom_id, method, url, body}, piece by
 * piece. Any one thread. Owns the piece at hand and the line that it ends in; borrows the
 * configuration and the endpoint. */
#pragma once
#include "features/jobs/manifest.h"
#include "lib/base/map.h"

enum { BATCH_ERRORS_MAX = 100, BATCH_CUSTOM_ID_MAX = 512 };

struct batch_input {
    const struct config *config;
    struct span endpoint;
    struct buf text; /* add each piece here, after batch_input_next has been false */
    bool has_all;    /* set this with the last */

    /* What the lines so far have shown. */
    struct manifest manifest;       /* without its requests */
    int64_t count, bytes;           /* of the good ones, as quotas count them */
    char model[IDENTIFIER_MAX + 1]; /* empty unless they all name the same */
    struct buf errors;              /* as batch.errors has them */
    int64_t error_count;
    bool has_ended; /* no more is needed */

    size_t used;
    int64_t line;
    struct jdoc doc;
    struct buf scratch;
    struct map ids;
    struct arena id_memory;
};

/* `workflow` is from the header, or absent. */
void batch_input_start(struct batch_input *input, const struct config *config, struct span endpoint,
                       struct span workflow);
/* Reads on to the next good line. False if it needs another piece, or has ended. Requests are valid
 * until batch_input_make_room. */
bool batch_input_next(struct batch_input *input, struct job_request *request);
/* Call before a piece is added. */
void batch_input_make_room(struct batch_input *input);
/* If so, the errors mean nothing. */
bool batch_input_lacked_memory(const struct batch_input *input);
/* Accepts a zeroed one. */
void batch_input_free(struct batch_input *input);

/* One of a batch's `errors`, after a comma unless it is the first. `line` may be NONE, and `param`
 * NULL. */
void batch_input_add_error(struct buf *out, const char *code, int64_t line, const char *param,
                           const char *message);
