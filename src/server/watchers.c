#include "server/watchers.h"

#include "server/metrics_page.h"

bool watchers_start(struct watchers *watchers, const struct config *config, size_t lanes,
                    struct error *error) {
    if (!(watchers->monitor = monitor_new(lanes)))
        return FAIL(error, "out of memory");
    if (!watchers_prepare(watchers, config, error))
        return false;
    watchers_configure(watchers, config);
    return true;
}

bool watchers_prepare(struct watchers *watchers, const struct config *config, struct error *error) {
    return exports_prepare(&watchers->exports, watchers->monitor, config, error);
}

void watchers_configure(struct watchers *watchers, const struct config *config) {
    exports_configure(&watchers->exports, config);
}

void watchers_stop(struct watchers *watchers) {
    exports_stop(&watchers->exports);
    monitor_free(watchers->monitor);
    *watchers = (struct watchers){0};
}

bool watchers_match(const struct http_request *request) {
    return (span_is(request->method, "GET") || span_is(request->method, "HEAD")) &&
           span_is(request->path, "/metrics");
}

void watchers_serve(struct worker *worker, struct http_exchange *exchange) {
    metrics_page_serve(worker, exchange);
}
