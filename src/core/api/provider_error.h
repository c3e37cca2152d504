/* provider_error.h: reads an upstream's error, in any provider's layout, and says what kind it is.
 * Pure functions. The result borrows the scanned document. */
#pragma once
#include "lib/json/node.h"

enum error_class {
    ERROR_TRANSIENT,  /* worth repeating */
    ERROR_RATE_LIMIT, /* worth repeating, after a wait */
    ERROR_QUOTA,      /* out of money */
    ERROR_AUTH,
    ERROR_NOT_FOUND,
    ERROR_TOO_LONG, /* for this model's context */
    ERROR_CALLER,   /* the request itself is refused, so it would be anywhere */
    ERROR_POLICY,   /* likewise, for what it says or shows */
    /* These two are nobody's fault, and tell nothing of the model's health: ask the next one. */
    ERROR_UNKNOWN, /* a status or code that pacer does not know, or a feature the model lacks */
    ERROR_EDIT,    /* what pacer wrote is refused: see edits.h */
};

struct provider_error {
    enum error_class class;
    int status; /* for an error inside a 200, the status that it would have had */
    const struct jnode *type, *code, *message, *param; /* strings, or NULL */
    struct span name;                                  /* from a header, or absent */
    int64_t retry_after_ms;                            /* if the body tells; else NONE */
};

/* What the caller sent, which an error may quote. Any part may be absent. */
struct quotable {
    struct span head, body;
};

/* `json` may be NULL. `status` is the reply's own. */
struct provider_error provider_error_read(const struct jnode *json, int status,
                                          struct quotable sent);
/* The same for a reply with the header x-amzn-errortype, which `name` is and the result borrows. */
struct provider_error provider_error_read_named(const struct jnode *json, int status,
                                                struct span name, struct quotable sent);
/* The provider's code or type, if it is a plain word that is safe to record; else absent. */
struct span provider_error_label(const struct provider_error *error);

/* Another model must not be a way around such a refusal. */
static inline bool error_class_is_final(enum error_class class) {
    return class == ERROR_CALLER || class == ERROR_POLICY;
}

static inline bool error_class_is_permanent(enum error_class class) {
    return class != ERROR_TRANSIENT && class != ERROR_RATE_LIMIT;
}
