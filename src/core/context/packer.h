/* packer.h: makes a request as small as its workflow asks: context items, tools, tool results and
 * history. Pure functions, for any thread. All that it has no reason to change stays byte for byte.
 * A result owns its buffers, and borrows nothing. */
#pragma once
#include "core/api/request.h"
#include "core/config/config.h"

enum { PACK_DROPPED_MAX = 1024 };

struct pack_options {
    enum api api;
    struct context_settings settings;
    bool cuts_history;
    /* In tokens, ascending. The first that can hold what must stay applies; none means no limit. */
    int64_t caps[CONFIG_CANDIDATES_MAX];
    size_t cap_count;
    struct counter counter;
    size_t json_depth;
    size_t transcript_limit; /* bytes; above 0, a cut leaves room for a summary */
};

/* Where a summary of the dropped turns goes. */
struct summary_slot {
    int64_t tokens; /* 0 if there is none */
    size_t offset;
    bool is_part; /* of a list, rather than the start of a string */
};

struct packed {
    struct buf body;            /* empty if nothing had to change */
    struct request_facts facts; /* of the request as it now is, by the counter */
    int64_t estimated_tokens;   /* its plain estimate */
    int64_t trimmed_tokens;
    /* What an earlier answer in the request was written after may have changed: the tools, the
     * history, a tool's result or the items. A signature over that no longer holds. */
    bool edits_past;
    struct buf dropped; /* ids of items: printable ASCII, at most PACK_DROPPED_MAX bytes */
    struct summary_slot slot;
    struct buf transcript; /* of the dropped turns, if there is a slot */
    struct error error;
};

enum pack_verdict {
    PACK_FITS,
    PACK_TOO_LARGE, /* the result holds only what must stay */
    PACK_INVALID,   /* the error says why */
    PACK_NO_MEMORY,
};

/* `body` is one that request_read accepted; `json` is its scan, or NULL. Free the result always. */
enum pack_verdict pack_request(const struct pack_options *options, struct span body,
                               const struct jnode *json, struct packed *packed);
/* Writes the packed body with what its slot holds of the summary. Returns the tokens added. */
int64_t pack_add_summary(const struct pack_options *options, struct span body,
                         struct summary_slot slot, struct span summary, struct buf *out);
void packed_free(struct packed *packed);
