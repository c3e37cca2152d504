/* routes.h: sends each request to what serves it. Loop thread only. */
#pragma once
#include "app/admin/readiness.h"
#include "lib/net/http/http_server.h"
#include "services/runtime/worker.h"

/* The exchange is released by whoever gets it. */
void routes_dispatch(struct worker *worker, struct http_exchange *exchange,
                     struct readiness *readiness);
