/* GET /pacer/why and GET /pacer/engines. */
#include "app/admin/data_pages.h"
#include "features/diagnose/why.h"
#include "features/engines/engine_page.h"
#include "lib/json/values.h"

void data_why(struct inquiry *inquiry) {
    static const char *const names[] = {"since", "from", "to", "workflow", "baseline"};
    struct why_query query = {0};
    struct error error;
    if (!inquiry_expect(inquiry, names, COUNT(names)) ||
        !inquiry_period(inquiry, WHY_DEFAULT_WINDOW_US, &query.period))
        return;
    if (!why_parse_baseline(inquiry_parameter(inquiry, "baseline"), &query.baseline_us, &error)) {
        inquiry_refuse(inquiry, CODE_INVALID_REQUEST, "%s.", error.message);
        return;
    }
    query.workflow = span_of(inquiry_parameter(inquiry, "workflow"));
    struct why why;
    why_build(&why, &inquiry->db, &query);
    json_add_and_free(&inquiry->body, why_json(&why));
    why_free(&why);
}

/* Its subject is the latest state, which only a loop's thread may fetch. */
static void answer_engines(struct inquiry *inquiry) {
    static const char *const names[] = {"since", "from", "to"};
    struct period period;
    if (!inquiry_expect(inquiry, names, COUNT(names)) ||
        !inquiry_period(inquiry, US_PER_HOUR, &period))
        return;
    json_t *page = json_loadb(inquiry->subject.at, inquiry->subject.len, 0, NULL);
    engine_page_add_series(page, &inquiry->db, period);
    json_add_and_free(&inquiry->body, page);
}

void data_engines(struct worker *worker, struct http_exchange *exchange) {
    struct buf latest = buf_with_limit(MIB);
    json_add_and_free(&latest, engine_page_latest(worker->engines));
    inquiry_start(worker, exchange, answer_engines, buf_span(&latest));
    buf_free(&latest);
}
