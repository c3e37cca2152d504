/* routes.h: the tables of pacer's own routes, each in the file of its name.
 * To add a route, add a function and a row there. A new table also goes in app/server/router.c. */
#pragma once
#include "app/admin/handler.h"

extern const struct route status_routes[], dashboard_routes[], setup_routes[], metric_routes[],
    report_routes[], trace_routes[], job_routes[], job_stream_routes[], job_submit_routes[],
    key_routes[], tenant_routes[], batch_routes[], batch_create_routes[], file_upload_routes[],
    cache_routes[], run_routes[], usage_routes[], otlp_routes[], experiment_routes[],
    limit_routes[], whatif_routes[];

/* For a call that asks to become a job. It checks the key itself, as a call does. */
extern const struct route async_call_route;
bool request_prefers_async(const struct http_request *request);
