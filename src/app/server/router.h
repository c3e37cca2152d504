/* router.h: sends each request to what serves it. Loop thread only. */
#pragma once
#include "app/admin/admin.h"

/* The exchange is released by whoever gets it. */
void router_dispatch(struct admin *admin, struct worker *worker, struct http_exchange *exchange);
/* Asked after a head whose body is still to come. */
enum http_wanted router_wants_body(const struct worker *worker, const struct http_head *head);
