/* key_request.h: reads what a request asks of a key, and checks that it gives no more than the
 * asking key has. On the thread that has the handler. Each refuses where it returns false. */
#pragma once
#include "app/admin/manage_handler.h"

/* Fills in all but the id, the digests and the time of making. The text is in the arena. */
MUST_USE bool key_request_read_new(struct manage_handler *m, struct key_row *key);

struct rotation {
    int64_t overlap_us;
    int64_t expires_us; /* NONE leaves it as it is */
};
MUST_USE bool key_request_read_rotation(struct manage_handler *m, struct rotation *rotation);

/* Whether the asking key has all of that key's roles and workflows. */
MUST_USE bool key_request_covers(struct manage_handler *m, const struct key_row *key);
/* And whether it may also be given that key's secret. */
MUST_USE bool key_request_may_issue(struct manage_handler *m, const struct key_row *key);
