#include "app/server/watchers.h"

#include <stdlib.h>

#include "app/admin/long_page.h"
#include "features/alerts/alert_evaluator.h"
#include "features/alerts/alert_metric.h"

bool watchers_start(struct watchers *watchers, const struct config *config, size_t shards,
                    struct error *error) {
    watchers->first = config;
    if (!(watchers->monitor = monitor_new(shards)))
        return FAIL(error, "out of memory");
    if (!watchers_prepare(watchers, config, error))
        return false;
    watchers_configure(watchers, config);
    return true;
}

bool watchers_prepare(struct watchers *watchers, const struct config *config, struct error *error) {
    if (!alerts_check(config, error) ||
        !exports_prepare(&watchers->exports, watchers->monitor, config, error))
        return false;
    if (config->alert_count && !watchers->evaluator)
        watchers->evaluator =
            alert_evaluator_start(watchers->first, &watchers->monitor->alerts, error);
    return watchers->evaluator || !config->alert_count;
}

void watchers_configure(struct watchers *watchers, const struct config *config) {
    exports_configure(&watchers->exports, config);
    if (watchers->evaluator)
        alert_evaluator_configure(watchers->evaluator, config);
}

void watchers_stop(struct watchers *watchers) {
    alert_evaluator_ask_to_stop(watchers->evaluator);
    exports_stop(&watchers->exports);
    alert_evaluator_free(watchers->evaluator);
    monitor_free(watchers->monitor);
    *watchers = (struct watchers){0};
}

bool watchers_match(const struct http_request *request) {
    return (span_is(request->method, "GET") || span_is(request->method, "HEAD")) &&
           (span_is(request->path, "/metrics") || span_is(request->path, "/pacer/alerts"));
}

static void write_alerts(struct buf *out, const struct metrics_sources *sources) {
    struct alert_board *board = &sources->monitor->alerts;
    json_t *page =
        json_pack("{so sb}", "alerts", alert_board_get(board), "stale", (int)board->failing);
    char *text = json_dumps(page, JSON_COMPACT | JSON_REAL_PRECISION(12));
    buf_add_text(out, text);
    out->failed |= !text;
    free(text);
    json_decref(page);
}

void watchers_serve(struct worker *worker, struct http_exchange *exchange) {
    if (span_is(http_exchange_request(exchange)->path, "/metrics"))
        long_page_serve(worker, exchange, metrics_write,
                        "content-type: text/plain; version=0.0.4; charset=utf-8\r\n");
    else
        long_page_serve(worker, exchange, write_alerts,
                        "content-type: application/json\r\ncache-control: no-store\r\n");
}
