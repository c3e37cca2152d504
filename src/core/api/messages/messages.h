/* messages.h: what the files of the Messages codec share. Pure functions.
 * codec.h says what each does. */
#pragma once
#include "core/api/answer/writing.h"
#include "core/api/codec.h"

struct llm_thought;

bool messages_inspect(const struct members *m, struct request_facts *facts, struct error *error);
bool messages_edit(struct editing *e, struct error *error);
MUST_USE bool messages_edit_thinking(struct editing *e, struct error *error);
void messages_assemble_event(struct assembly *a, const struct jnode *event);
bool messages_assemble_end(struct assembly *a, struct jdoc *scratch, size_t limit);
void messages_to_stream(const struct jnode *whole, bool wants_usage, struct buf *out);
enum resume_verdict messages_follow(struct resume *r, const struct jnode *event,
                                    struct jedit *edit);

bool messages_decode(const struct jnode *body, struct llm_request *r);
extern const struct llm_writer messages_writer;
void messages_clean_turn(const struct jnode *message, struct history *history, struct buf *out);
bool messages_encode(struct llm_request *r, struct buf *out);
/* Adds a block to a list, and leaves it open. */
void messages_open_thinking(const struct llm_thought *thought, struct buf *out);
void messages_read_event(const struct jnode *event, struct translator *t);
void messages_read_body(const struct jnode *whole, struct translator *t);
