/* router.h: sends each request to what serves it. Loop thread only. */
#pragma once
#include "app/admin/admin.h"

/* The exchange is released by whoever gets it. */
void router_dispatch(struct admin *admin, struct worker *worker, struct http_exchange *exchange);
