/* routes.h: sends each request to what serves it. Loop thread only. */
#pragma once
#include "gateway/worker.h"
#include "net/http_server.h"
#include "server/readiness.h"

/* The exchange is released by whoever gets it. */
void routes_dispatch(struct worker *worker, struct http_exchange *exchange,
                     struct readiness *readiness);
