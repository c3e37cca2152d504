/* pack.h: packs a call's request, once, and has its dropped turns summarized.
 * Loop thread only; a large request is packed on another, from a copy.
 * A call owns its packing for as long as that is under way. */
#pragma once
#include "call/stages/stage.h"
#include "core/context/packer.h"
#include "lib/net/io/offload.h"

struct packing {
    struct offload_task offload;
    const struct config *config; /* held, as the options point into it */
    struct pack_options options;
    struct span instructions; /* the workflow's */
    int64_t instructions_size;
    struct buf copy;
    enum pack_verdict verdict;
    struct packed packed;
    struct claim summary; /* has a loop once a summary that may be kept is asked for */
};

/* pack_summary.c: the most bytes of dropped turns that are sent to be summarized. */
size_t summary_transcript_limit(const struct model *model);
/* When to be woken, or 0 once `summary` holds the summary, or is left empty for lack of one. */
int64_t summary_advance(const struct call *call, int64_t now, struct buf *summary);
