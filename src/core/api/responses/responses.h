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

/* The ids of a translated reply have this after their prefix. */
#define OWN_ID_MARK "_pacer_"
bool responses_id_is_own(const struct jnode *id);
/* Whether an item of the input has its content, or is a step that can be left out. */
bool responses_item_stands_alone(const struct jnode *item);
bool responses_item_is_encrypted(const struct jnode *item);
/* Codex offers a search with every prompt, and works without one. */
bool responses_search_is_optional(const struct jnode *tool);

bool responses_decode(const struct jnode *body, struct llm_request *r);
extern const struct llm_writer responses_writer;
void responses_clean_turn(const struct jnode *item, struct history *history, struct buf *out);
bool responses_encode(struct llm_request *r, struct buf *out);
void responses_read_event(const struct jnode *event, struct translator *t);
void responses_read_body(const struct jnode *whole, struct translator *t);

/* Notes an event, whose `type` is given without "response.". */
void transcript_add(struct reply *reply, struct span type, const struct jnode *event);
void transcript_free(struct reply *reply);
bool transcript_is_usable(const struct reply *reply);
void transcript_write_truncation(const struct reply *reply, const struct usage *usage,
                                 struct jdoc *doc, struct buf *out);
