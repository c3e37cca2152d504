/* responses.h: what the files of the Responses codec share. Pure functions.
 * codec.h says what each does. */
#pragma once
#include "core/api/answer/writing.h"
#include "core/api/codec.h"

bool responses_inspect(const struct members *m, struct request_facts *facts, struct error *error);
bool responses_edit(struct editing *e, struct error *error);
void responses_assemble_event(struct assembly *a, const struct jnode *event);
bool responses_assemble_end(struct assembly *a, struct jdoc *scratch, size_t limit);
void responses_to_stream(const struct jnode *whole, bool wants_usage, struct buf *out);
enum resume_verdict responses_follow(struct resume *r, const struct jnode *event,
                                     struct jedit *edit);
/* Opens the event "response.", `subject` and `verb`. */
void responses_open_event(struct buf *out, const char *subject, const char *verb, int64_t sequence);

/* Notes an event, whose `type` is given without "response.". */
void transcript_add(struct reply *reply, struct span type, const struct jnode *event);
void transcript_free(struct reply *reply);
bool transcript_is_usable(const struct reply *reply);
void transcript_write_truncation(const struct reply *reply, const struct usage *usage,
                                 struct jdoc *doc, struct buf *out);
