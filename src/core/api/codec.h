/* codec.h: what the bytes of an API mean. Each API has one codec, which other code asks.
 * Constant data and pure functions, for any thread.
 * Between two sides of one API, requests are spliced and events are observed and relayed. Between
 * two APIs, both go through the neutral forms of translate/. */
#pragma once
#include "core/api/answer/resume.h"
#include "core/api/api_error.h"
#include "core/api/members.h"
#include "core/api/reply.h"
#include "core/api/tool_calls.h"

struct assembly;
struct history;
struct llm_request;
struct llm_writer;
struct tool_answer;
struct translator;

struct codec {
    /* Requests. */
    uint64_t members;           /* the TAKES of those that it has, beyond what all APIs have */
    const char *turns, *system; /* the members with the prompt, and with the system prompt if any */
    const char *text_part;      /* the type of a user's text part; NULL without conversations */
    const char *tool_schema;    /* the member of a tool that describes its input */
    bool has_system_turns;      /* the system prompt may be the first turn */
    bool tool_mode_is_object;   /* {"type": "auto"} in place of "auto" */
    bool (*inspect)(const struct members *members, struct request_facts *facts,
                    struct error *error);
    bool (*edit)(struct editing *editing, struct error *error); /* may be NULL */

    /* Replies. Both observers read `step->json`, an object, and fill in the rest of the step. */
    void (*observe_whole)(struct reply *reply, struct reply_step *step);
    void (*free_reply)(struct reply *reply); /* what the observers allocated; may be NULL */
    bool errors_have_usage;
    /* Adds the members of pacer's own error to the open object of a body or an event. */
    void (*write_error)(struct buf *out, const struct api_error *error, bool is_body,
                        struct span request_id);

    /* Answers, and their streams. The rest is zero unless it generates output. */
    bool generates;
    const char *choices; /* the member that lists the answers; NULL if the reply is the only one */
    enum finish (*finish_of)(const struct jnode *choice);
    void (*add_text)(const struct jnode *choice, struct buf *out); /* unescaped; see accept.h */
    void (*visit_calls)(const struct jnode *choice, tool_visitor *visit, void *context);
    void (*read_tool_answer)(struct tool_answer *answer, const struct jnode *json, bool is_stream);
    const struct canned *canned;

    const char *stream_end; /* a last event that says nothing more, or NULL */
    bool numbers_events;    /* in "sequence_number" */
    /* Runs for each event of each stream, so in the usual case it must not allocate. */
    void (*observe_event)(struct reply *reply, struct reply_step *step);
    bool (*is_optional_usage)(const struct jnode *event); /* NULL if usage always comes */
    bool (*can_truncate)(const struct reply *reply);      /* NULL without conditions of its own */
    void (*write_truncation)(const struct reply *reply, const struct usage *usage, struct jdoc *doc,
                             struct buf *out);
    void (*assemble_event)(struct assembly *assembly, const struct jnode *event);
    bool (*assemble_end)(struct assembly *assembly, struct jdoc *scratch, size_t limit);
    /* The stream that would have carried a reply without tool calls; each text is one piece. */
    void (*to_stream)(const struct jnode *whole, bool wants_usage, struct buf *out);
    /* Puts an event to the sent log. If the client needs it, adds the changes that make it fit to
     * `edit`, which is NULL for an event that has gone out already. */
    enum resume_verdict (*follow)(struct resume *r, const struct jnode *event, struct jedit *edit);

    /* Translation, as the client's API; all or none. */
    bool (*decode)(const struct jnode *body, struct llm_request *r);
    const struct llm_writer *writer;
    /* Adds a turn of a request that stays in this API to a list, as history.h says. */
    void (*clean_turn)(const struct jnode *turn, struct history *history, struct buf *out);

    /* Translation, as the upstream's API. What `encode` writes is then put to `edit`, if any. */
    const char *title; /* for errors: "the Messages API" */
    bool (*encode)(struct llm_request *r, struct buf *out);
    void (*read_event)(const struct jnode *event, struct translator *t);
    void (*read_body)(const struct jnode *whole, struct translator *t);
    size_t call_id_max;
    const char *count_member; /* in the reply of its token-counting route; NULL without one */
};

extern const struct codec *const codecs[UPSTREAM_API_COUNT];

bool codec_can_translate(enum api from, enum api to);
/* The API in which to ask an upstream that serves these API_BITs: the client's own, unless only a
 * translation can reach it. */
enum api codec_upstream_api(enum api client, unsigned served);

/* Walks the answers of a whole reply. */
#define CODEC_EACH_CHOICE(choice, codec, whole)                                                    \
    for (const struct jnode *(choice) =                                                            \
             (codec)->choices ? jnode_first(jnode_get(whole, (codec)->choices)) : (whole);         \
         (choice); (choice) = (codec)->choices ? jnode_next(choice) : NULL)
