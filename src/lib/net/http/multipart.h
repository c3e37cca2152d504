/* multipart.h: reads a multipart/form-data body (RFC 7578) as it arrives. One thread at a time.
 * Owns a copy of the bytes that it has not yet given out. */
#pragma once
#include "lib/base/buf.h"

enum { MULTIPART_BOUNDARY_MAX = 70, MULTIPART_HEAD_MAX = 8192 };

enum multipart_event {
    MULTIPART_WAIT,
    MULTIPART_PART, /* one begins: see `name` and `filename` */
    MULTIPART_DATA, /* more of its content is in `data` */
    MULTIPART_END,
    MULTIPART_BAD, /* see `problem` */
};

struct multipart {
    struct buf name, filename;
    struct span data;    /* valid until the next multipart_add */
    const char *problem; /* constant text */

    enum { MULTIPART_BEFORE, MULTIPART_IN_HEAD, MULTIPART_IN_PART, MULTIPART_AFTER } place;
    char delimiter[MULTIPART_BOUNDARY_MAX + 5];
    struct buf input;
    size_t used;
};

/* False if that is not the type, or it names no boundary. Call multipart_free either way. */
MUST_USE bool multipart_start(struct multipart *form, struct span content_type);
/* At most 512 KiB at a time. Then call multipart_next until it waits, ends or fails. */
void multipart_add(struct multipart *form, struct span bytes);
enum multipart_event multipart_next(struct multipart *form);
void multipart_free(struct multipart *form);
