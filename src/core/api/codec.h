/* codec.h: what each API's file supplies to request.c and reply.c, and what they share.
 * Pure functions. Private to codec/. */
#pragma once
#include "core/api/members.h"
#include "core/api/reply.h"

/* One request, while it is being edited. */
struct editing {
    const struct members *members;
    const struct request_facts *facts;
    const struct request_shape *shape;
    struct jedit *edit;
    unsigned made; /* EDIT_BITs */
};

struct codec {
    bool (*read_request)(const struct members *members, struct request_facts *facts,
                         struct error *error);
    bool (*edit_request)(struct editing *editing, struct error *error);
    /* Each reads `step->json`, an object, and fills in the rest of the step. */
    void (*read_event)(struct reply *reply, struct reply_step *step);
    void (*read_whole)(struct reply *reply, struct reply_step *step);
    void (*write_truncation)(const struct reply *reply, const struct usage *usage, struct jdoc *doc,
                             struct buf *out);
};

extern const struct codec chat_codec, completions_codec, responses_codec, embeddings_codec,
    messages_codec;
extern const struct codec *const codecs[API_COUNT];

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
#define REPLY_GAVE_UP "it gave up on the answer, as its finish reason or status says"
void reply_break(struct reply_step *step, const char *problem);

/* thinking.c */
void thinking_edit_chat(struct editing *editing);
void thinking_edit_responses(struct editing *editing);
MUST_USE bool thinking_edit_messages(struct editing *editing, struct error *error);

void transcript_start(struct reply *reply, size_t limit);
void transcript_free(struct transcript *transcript);
/* Notes a Responses event, whose `type` is given without "response.". */
void transcript_add(struct transcript *transcript, struct span type, const struct jnode *event);
bool transcript_is_usable(const struct transcript *transcript);
void transcript_write_truncation(const struct reply *reply, const struct usage *usage,
                                 struct jdoc *doc, struct buf *out);
