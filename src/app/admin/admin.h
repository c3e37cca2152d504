/* admin.h: what pacer's own routes need beside a worker. The server owns it. Any thread. */
#pragma once
#include "features/alerts/alert_board.h"
#include "lib/net/http/http_server.h"
#include "services/runtime/worker.h"

struct admin {
    atomic_bool is_unready;         /* /readyz answers 503 */
    _Atomic int64_t ready_asked_at; /* by the monotonic clock, or 0 */
    struct alert_board alerts;
};
