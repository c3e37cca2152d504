/* writer.h: puts a reply on the wire in one API. Pure functions that add to a buffer.
 * A stream is `open`, then `token` for each index in order, then `close`. */
#pragma once
#include "app/sim/plan.h"

struct sim_writer {
    void (*whole)(struct sim_plan *p, struct buf *out);
    void (*open)(struct sim_plan *p, struct buf *out);
    void (*token)(struct sim_plan *p, int64_t index, struct buf *out); /* for every choice */
    void (*close)(struct sim_plan *p, struct buf *out);
};

extern const struct sim_writer sim_chat_writer; /* for completions too */
extern const struct sim_writer sim_responses_writer, sim_messages_writer;
extern const struct sim_writer sim_embeddings_writer;         /* has only `whole` */
extern const struct sim_writer *const sim_writers[API_COUNT]; /* NULL if it is not simulated */

struct sim_error {
    int status;
    const char *code; /* OpenAI's; NULL for the usual one of that status */
    const char *message;
};

void sim_write_error(enum api api, const struct sim_error *error, struct buf *out);
/* The same as an event in a stream. */
void sim_write_error_event(struct sim_plan *p, const struct sim_error *error, struct buf *out);
