/* edits.h: the changes that pacer makes to a request, and whether a refusal is about one of them.
 * Pure functions. */
#pragma once
#include "core/api/api.h"
#include "core/api/provider_error.h"

enum edit {
    /* A request can go again without these. */
    EDIT_USAGE,
    EDIT_STREAM,
    EDIT_CACHE_KEY,
    EDIT_CACHE_MARKS,
    EDIT_EFFORT,
    EDIT_THINKING_BUDGET,
    EDIT_THINKING_OFF,
    EDIT_CAP_NAME,        /* without it, the cap goes under chat's other name */
    EDIT_SMALL_CAP,       /* a subrequest's, which leaves no room for thinking */
    EDIT_SIGNED_THINKING, /* leaving it in, though pacer may have changed what it is bound to */
    EDIT_PRIORITY,
    EDIT_FLEX,
    EDIT_HINTS,   /* those that a translation passed on */
    EDIT_OWN_API, /* asking in the client's API, where the server may have only chat */
    /* A budget or a tenant's privacy depends on these, so they stay. */
    EDIT_CAP,
    EDIT_SALT,
    EDIT_INSTRUCTIONS,
    EDIT_TOOLS,
    EDIT_TRANSLATION,
    EDIT_KINDS
};

/* A set of edits has a bit for each, and above those a bit for each effort that pacer wrote. */
#define EDIT_BIT(edit) (1U << (edit))
#define EDITS_OPTIONAL (EDIT_BIT(EDIT_CAP) - 1)
/* No edit: the caller set thinking itself, so a refusal of pacer's may be of this request alone. */
#define EDITS_MEET_CALLERS EDIT_BIT(EDIT_KINDS)
#define EDIT_EFFORT_SHIFT (EDIT_KINDS + 1)
#define EDIT_EFFORT_BIT(effort) (1U << (EDIT_EFFORT_SHIFT + (effort)))

struct blame {
    bool is_pacers;
    unsigned without; /* the edits to leave out of a resend; 0 if that cannot help */
    bool is_named;    /* the error names those, and nothing that the caller chose */
};

/* For an ERROR_CALLER whose whole text is `text`. `request` is the caller's, and may be NULL.
 * An error that names nothing casts no doubt on the edits that are `trusted`. */
struct blame edits_blame(unsigned made, unsigned trusted, const struct provider_error *error,
                         struct span text, const struct jnode *request);
