/* translator.h: writes a reply of one API in another. One thread at a time. Owns what it keeps.
 * The upstream's codec reads the content, and the client's writes it. The id, the model, the usage
 * and the finish reason come from the `struct reply` that has observed the same events.
 * Errors, as events or as bodies, are not translated here. Check `out->failed` after each call. */
#pragma once
#include "core/api/reply.h"
#include "core/api/translate/contract.h"
#include "core/api/translate/llm.h"
#include "core/api/translate/seal.h"

struct translator;

/* A run of one kind of content. Its spans are escaped. */
struct llm_block {
    enum content content;
    bool is_refusal;
    int64_t index; /* among the client's blocks */
    int64_t key;   /* the upstream's number for a call */
    int64_t call_index;
    struct span id, name, group;
    enum llm_tool_form form;
    struct span seal; /* what the client must send back with it, or absent */
    struct buf text;  /* so far; for a stream's text, only if the writer repeats it */
    bool is_held;     /* back, until the call before it is whole */
    const struct schema_pair *schemas; /* for a call's arguments, or NULL */
    struct llm_block *next;
};

/* How a client's API is written. A stream is start, its blocks one at a time, and end. */
struct llm_writer {
    void (*start)(struct translator *t);
    void (*open)(struct translator *t, const struct llm_block *block);
    void (*delta)(struct translator *t, const struct llm_block *block, struct span text);
    void (*close)(struct translator *t, const struct llm_block *block);
    void (*end)(struct translator *t);
    void (*whole)(struct translator *t);
    void (*count)(struct buf *out, int64_t tokens); /* NULL without a token-counting route */
    bool repeats_text;
    enum {
        SEALS_IN_CALLS,     /* reasoning has no place for one */
        SEALS_IN_REASONING, /* wherever that stands */
        SEALS_UP_FRONT,     /* likewise, but an answer must not end with reasoning */
    } seals;
};

struct translator {
    struct buf *out;
    const struct llm_writer *writer;
    const struct codec *from;
    struct llm_block *open;
    struct span chunk_head; /* the writer's own: what its deltas start with */
    int64_t sequence;       /* the writer's own: the events so far */
    bool is_whole, has_started, has_ended;
    bool wants_usage, wants_thinking, has_one_call; /* as the client asked */

    const struct reply *reply;
    int64_t unix_s, input_tokens; /* the date, and the estimate where no usage comes */
    struct span request_id;       /* makes pacer's own ids unique */
    struct span id, model;        /* the reply's, if it has them */
    /* At the end. The usage has no NONE. */
    enum finish finish;
    struct usage usage;
    struct span finish_word, last_seal;

    struct llm_block *blocks, *last;
    int64_t block_count, call_count, held_count;
    uint64_t call_hash;     /* the reader's own */
    struct llm_tool *tools; /* those that the client knows by another name or form */
    struct span dropped;    /* the hints that the request lost, or absent */
    bool has_service_tier;  /* the request kept the caller's */
    struct contract contract;
    struct seal_key key;
    struct buf thoughts; /* that wait for a seal */
    struct llm_thought thought;
    size_t room;
    struct arena arena;
    struct buf scratch;
    struct jdoc doc;
};

/* NULL without memory. `limit` bounds all that it keeps. */
struct translator *translator_new(enum api upstream, enum api client, size_t limit);
void translator_free(struct translator *t); /* accepts NULL */

/* These write to `out`. The first gives the events, none or several, that stand for one. If
 * `contract.breach` is set afterwards, the reply must go no further. */
void translate_event(struct translator *t, const struct jnode *event, struct buf *out);
/* Ends a stream, once. `is_cut` ends it as at a token cap. */
void translate_end(struct translator *t, bool is_cut, struct buf *out);
void translate_whole(struct translator *t, const struct jnode *whole, struct buf *out);
/* The reply of a token-counting route. */
void translate_count(struct translator *t, const struct jnode *whole, struct buf *out);

/* For a codec's readers, which only say what content there is, in the same way for a whole reply as
 * for an event. Spans are escaped, and are borrowed only for the call. Blocks open and close by
 * themselves as the kind of content changes, and empty text is nothing. */
void translator_text(struct translator *t, struct span text);
void translator_refusal(struct translator *t, struct span text);
void translator_reasoning(struct translator *t, struct span text);
/* Signs the reasoning that is open, and ends it; or stands alone, before the part that it is for.
 * Its `text` is not read. */
void translator_signature(struct translator *t, struct llm_thought thought);
/* `key` is any number by which translator_arguments names the call. An empty id gets a new one. */
void translator_call(struct translator *t, int64_t key, struct span id, struct span name);
/* A piece of the JSON text of the newest call with that key. */
void translator_arguments(struct translator *t, int64_t key, struct span text);
/* All of it, from an object. An empty or missing one is nothing. */
void translator_arguments_object(struct translator *t, int64_t key, const struct jnode *object);
/* That call, unless it has been closed; else NULL. */
struct llm_block *translator_find_call(const struct translator *t, int64_t key);
/* Where the API says that a block has ended. */
void translator_close(struct translator *t);
/* The provider's word for the finish, which the client gets if pacer does not know it. */
void translator_finish_word(struct translator *t, const struct jnode *word);

/* For writers. Scans a call's arguments; NULL if they are not JSON. Valid until the next call. */
const struct jnode *translator_scan(struct translator *t, const struct llm_block *call);
/* A copy of `t->scratch`, which lasts. */
struct span translator_keep_scratch(struct translator *t);
/* The escaped input of an LLM_FREE_TEXT call. Valid as long. */
struct span translator_free_text(struct translator *t, const struct llm_block *call);
