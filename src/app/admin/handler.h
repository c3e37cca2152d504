/* handler.h: answers a request from a reader thread, so that no loop waits for the database.
 * An inquiry owns copies of what it needs, since its client may leave while the work goes on.
 * Its database then fails, which ends the work.
 * inquiry_start is for the loop's thread; the rest for the work. */
#pragma once
#include "core/api/api_error.h"
#include "lib/net/http/http_server.h"
#include "services/runtime/worker.h"
#include "services/store/schema.h"

struct inquiry {
    const struct config *config;
    struct database db;      /* the traces' layout, open to read. A failure becomes a 503 */
    struct span path, query; /* as sent */
    struct span subject;     /* what the loop's thread passed on, such as a tenant or a snapshot */
    struct arena arena;      /* for the work's own use */
    struct buf body;         /* of the 200 */
    const char *headers;     /* whole lines; by default the content type of JSON */

    bool is_refused;
    enum code code;
    struct error reason;
};

typedef void inquiry_work(struct inquiry *inquiry);

/* Takes over the exchange, and copies `subject`. */
void inquiry_start(struct worker *worker, struct http_exchange *exchange, inquiry_work *work,
                   struct span subject);

/* Answers with this error in place of the body. Returns false. */
bool inquiry_refuse(struct inquiry *inquiry, enum code code, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* Refuses a query that has other parameters than these, or a value that is not plain text. */
MUST_USE bool inquiry_expect(struct inquiry *inquiry, const char *const *names, size_t count);
/* The decoded value, or NULL if there is none or it is empty. */
const char *inquiry_parameter(struct inquiry *inquiry, const char *name);
/* From `since`, or `from` and `to`, as the commands read them. Refuses bad ones. */
MUST_USE bool inquiry_period(struct inquiry *inquiry, int64_t default_length_us,
                             struct period *period);
