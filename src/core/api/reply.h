/* reply.h: follows one answer, streamed or whole: what is content, what it cost in tokens, and
 * whether it ended properly. One thread at a time.
 * A reply owns its buffers, and borrows an arena for the few names that it keeps. */
#pragma once
#include "core/api/finish.h"
#include "core/api/request.h"
#include "core/api/usage.h"
#include "lib/base/arena.h"
#include "lib/net/http/sse.h"

/* Ascending, so that an event that has several counts as the last. */
enum content { CONTENT_NONE, CONTENT_REASONING, CONTENT_TEXT, CONTENT_TOOL };

enum reply_verdict {
    REPLY_GOES_ON,
    REPLY_ENDS,   /* the last event of a whole answer */
    REPLY_ERROR,  /* the provider reports an error: see provider_error.h */
    REPLY_BROKEN, /* see `problem` */
};

struct reply_step {
    enum reply_verdict verdict;
    enum content content;
    const struct jnode *json; /* NULL for a comment or [DONE]; borrows the document */
    const char *problem;      /* constant text */
};

struct reply {
    enum api api;
    bool all_finished; /* every choice has its finish reason, so nothing of the answer is missing */
    bool has_ended;    /* its last event has come */
    bool may_be_quiet; /* a reasoning or hosted-tool item is open */
    bool has_text, has_tool_call, has_reasoning;
    bool has_stop_reason;                /* on Messages, where the last event is still to come */
    int64_t content_events, output_size; /* the size in hundredths of a token */
    struct span id, model, created;      /* as the provider spelled them in JSON */
    struct usage usage;                  /* as reported so far */
    struct billing billing;              /* likewise */
    enum finish finish;
    int64_t sequence;         /* of the last Responses event, or NONE */
    struct references issued; /* what a later request may refer to */
    struct arena *arena;

    /* Chat and completions. */
    int64_t choices_expected, choices_seen, choices_finished;
    uint8_t first_choice;
    bool usage_came_last; /* after all the content so far */
    struct buf other_choices;
    /* Messages: the open block or NONE. Responses: the open item. */
    int64_t open_index;
    bool open_is_text, open_is_hosted, open_has_content;
    bool has_opened; /* any block or item */
    /* Responses, whose last event repeats the whole answer; only if it may be truncated. */
    struct transcript *transcript;
    size_t transcript_limit;
};

/* `transcript_limit` is 0 unless the answer may have to be truncated. */
void reply_init(struct reply *reply, enum api api, int64_t choices, size_t transcript_limit,
                struct arena *arena);
void reply_free(struct reply *reply);

struct reply_step reply_read_event(struct reply *reply, const struct sse_event *event,
                                   struct jdoc *doc);
struct reply_step reply_read_whole(struct reply *reply, struct span body, struct jdoc *doc);

/* What was reported, with estimates for what was not. */
struct usage reply_usage(const struct reply *reply, int64_t estimated_input);
/* The output tokens that were made between the first content and the last. */
int64_t reply_streamed_tokens(const struct reply *reply, const struct usage *usage);

/* Whether the stream can be ended here as if at a token cap. */
bool reply_can_truncate(const struct reply *reply);
/* Writes nothing for an API that only upstreams speak. */
void reply_write_truncation(const struct reply *reply, const struct usage *usage, struct jdoc *doc,
                            struct buf *out);
/* What follows an answer that is `all_finished`, if its stream ended without it. */
struct span reply_missing_end(const struct reply *reply);

/* For a codec's observers. The first counts a string as output of that kind, unless it is empty. */
void reply_add_content(struct reply *reply, struct reply_step *step, enum content content,
                       const struct jnode *string);
void reply_keep_name(struct reply *reply, struct span *kept, struct span name);
/* Keeps the first id and model that are not empty. */
void reply_keep_names(struct reply *reply, const struct jnode *object);
#define REPLY_GAVE_UP "it gave up on the answer, as its finish reason or status says"
void reply_break(struct reply_step *step, const char *problem);
