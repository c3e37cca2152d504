/* dialect.h: what each API's file supplies to request.c and reply.c, and what they share.
 * Pure functions. Private to dialect/. */
#pragma once
#include "dialect/members.h"
#include "dialect/reply.h"

struct dialect {
    bool (*read_request)(const struct members *members, struct request_facts *facts,
                         struct error *error);
    bool (*edit_request)(const struct members *members, const struct request_shape *shape,
                         struct jedit *edit, struct error *error);
    /* Each reads `step->json`, an object, and fills in the rest of the step. */
    void (*read_event)(struct reply *reply, struct reply_step *step);
    void (*read_whole)(struct reply *reply, struct reply_step *step);
    void (*write_truncation)(const struct reply *reply, const struct usage *usage, struct jdoc *doc,
                             struct buf *out);
};

extern const struct dialect chat_dialect, completions_dialect, responses_dialect,
    embeddings_dialect, messages_dialect;
extern const struct dialect *const dialects[ROUTE_COUNT];

MUST_USE bool require_member(const struct members *members, enum member member,
                             struct error *error);
bool format_is_json(const struct jnode *format);
/* Sets both input counts from a size in hundredths. */
void set_input_size(struct request_facts *facts, int64_t size);

/* Counts a string as output of that kind, unless it is empty. */
void reply_add_content(struct reply *reply, struct reply_step *step, enum content content,
                       const struct jnode *string);
/* Keeps the first id and model that are not empty. */
void reply_keep_names(struct reply *reply, const struct jnode *object);
void reply_break(struct reply_step *step, const char *problem);
/* NONE also for a count that no call could reach, such as an unsigned -1: believing it would use up
 * every spend limit, and overflow the queue's sums. */
int64_t reply_token_count(const struct jnode *number);
/* Reads OpenAI's usage object, in chat's names or in those of Responses. */
void reply_read_openai_usage(struct reply *reply, const struct jnode *usage);

void transcript_start(struct reply *reply, size_t limit);
void transcript_free(struct transcript *transcript);
/* Notes a Responses event, whose `type` is given without "response.". */
void transcript_add(struct transcript *transcript, struct span type, const struct jnode *event);
bool transcript_is_usable(const struct transcript *transcript);
void transcript_write_truncation(const struct reply *reply, const struct usage *usage,
                                 struct jdoc *doc, struct buf *out);
