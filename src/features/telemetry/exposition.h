/* exposition.h: writes Prometheus's text format into a buffer that the caller owns. Any thread. */
#pragma once
#include "lib/base/buf.h"

struct exposition {
    struct buf *out;
    const char *name, *type, *help; /* of the family in hand */
    bool has_heading;               /* which its first sample writes */
};

/* `name` is without "pacer_". A family that gets no sample leaves nothing. */
void exposition_family(struct exposition *e, const char *name, const char *type, const char *help);

/* A sample is: open, any labels, close. `suffix` is "" but in a histogram. */
void exposition_open(struct exposition *e, const char *suffix);
/* An empty value leaves the label out, which means the same to Prometheus. */
void exposition_label(struct exposition *e, const char *label, struct span value);
void exposition_close(struct exposition *e, double value);

/* A whole sample with one label, or with none where `label` is NULL. */
void exposition_sample(struct exposition *e, const char *label, const char *text, double value);
