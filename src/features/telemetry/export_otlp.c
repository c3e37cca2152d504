/* The exporter that posts spans to an OpenTelemetry collector, one request at a time. */
#include <inttypes.h>

#include "core/trace/record.h"
#include "features/telemetry/export.h"
#include "features/telemetry/otlp.h"
#include "lib/base/random.h"
#include "lib/net/http/post.h"

/* Some collectors take no more than 1 MB. */
#define BODY_ENOUGH (768 * KIB)
#define BODY_LIMIT (8 * MIB)
enum {
    TIMEOUT_MS = 10000,
    FIRST_WAIT_MS = 250,
    LONGEST_WAIT_MS = 15000,
    RETRY_AFTER_MAX_MS = 60000
};

struct collector {
    struct exporter exporter;
    struct post post;
    struct buf body;
    size_t trace_count; /* in `body` */
    int failures;       /* in a row */
    int64_t resume_at;
    bool has_hurried; /* a stop has cut one wait short */
};

static void forget_request(struct collector *c) {
    post_reset(&c->post);
    buf_free(&c->body);
    c->body.limit = BODY_LIMIT;
}

static void reset(struct exporter *exporter) {
    struct collector *c = CONTAINER_OF(exporter, struct collector, exporter);
    forget_request(c);
    c->failures = 0;
    c->resume_at = 0;
}

static void add_head(struct buf *head, const struct otlp_settings *otlp, size_t length) {
    fetch_add_request_line(head, otlp->origin, SPAN("POST"),
                           otlp->origin->url.path.len ? SPAN("") : SPAN("/v1/traces"), SPAN_NONE);
    for (size_t i = 0; i < otlp->header_count; i++)
        http_add_header(head, span_of(otlp->headers[i].name), span_of(otlp->headers[i].value));
    buf_printf(head,
               "user-agent: pacer/" PACER_VERSION "\r\n"
               "content-type: application/x-protobuf\r\n"
               "content-length: %zu\r\n\r\n",
               length);
}

/* A run waits in the queue as a note, which holds its spans. */
static void queue_run(void *context, const struct config *config, const struct run_summary *run,
                      const struct run_log *log) {
    struct export_queue *queue = context;
    struct buf spans = buf_with_limit(MIB);
    otlp_add_run(&spans, config->export.otlp.sample, run, log);
    if (spans.failed ||
        (spans.len && batch_add_note(&queue->batch, 0, 0, buf_span(&spans)) == BATCH_FULL))
        queue->dropped++;
    buf_free(&spans);
}

static void add_item(struct buf *body, const struct config *config, const struct batch_item *item) {
    struct record record;
    if (item->id < 0) {
        buf_add(body, span_after(item->record, 1));
        return;
    }
    INVARIANT(record_decode(&record, item->id, item->record));
    otlp_add_call(body, config, &record.trace);
}

/* False if no trace is waiting. */
static bool start_request(struct collector *c) {
    struct exporter *exporter = &c->exporter;
    const struct otlp_settings *otlp = &exporter->config->export.otlp;
    const struct batch_item *items;
    size_t count = export_queue_peek(exporter->queue, &items);
    if (count == 0)
        return false;
    struct otlp_request request = otlp_open(&c->body);
    for (c->trace_count = 0; c->trace_count < count && c->body.len < BODY_ENOUGH; c->trace_count++)
        add_item(&c->body, exporter->config, &items[c->trace_count]);
    otlp_close(&c->body, request);
    add_head(&c->post.head, otlp, c->body.len);
    c->post.head.failed |= c->body.failed;
    post_start(&c->post, exporter->background.loop, exporter->background.pool, otlp->origin,
               buf_span(&c->body), TIMEOUT_MS, &exporter->task);
    return true;
}

/* OTLP allows a retry after these alone. */
static bool may_retry(int status) {
    return status == 0 || status == 429 || (status >= 502 && status <= 504);
}

static int64_t wait_ms(struct collector *c) {
    int64_t most = MIN((int64_t)FIRST_WAIT_MS << MIN(c->failures, 10), LONGEST_WAIT_MS);
    int64_t jitter =
        (int64_t)random_below(&(struct random){(uint64_t)clock_now()}, (uint64_t)most / 2);
    c->failures++;
    return MAX(most - jitter, MIN(c->post.retry_after_ms, RETRY_AFTER_MAX_MS));
}

static void take_answer(struct collector *c) {
    struct exporter *exporter = &c->exporter;
    struct error note;
    bool was_taken = post_succeeded(&c->post);
    int64_t rejected = was_taken ? otlp_rejected_spans(buf_span(&c->post.reply)) : 0;
    if (may_retry(c->post.status)) {
        error_format(&note,
                     "cannot reach the collector, so traces wait in memory while they fit: %s",
                     c->post.failure.message);
        c->resume_at = clock_after_ms(clock_now(), wait_ms(c));
    } else {
        if (was_taken)
            error_format(&note, "the collector rejected %" PRId64 " spans", rejected);
        else
            error_format(&note, "the collector refused traces: %s", c->post.failure.message);
        export_queue_pass(exporter->queue, c->trace_count, was_taken);
        c->failures = 0;
        c->resume_at = clock_now() + (c->body.len >= BODY_ENOUGH ? 0 : EXPORT_EVERY_NS);
    }
    exporter_note(exporter, was_taken && !rejected ? NULL : note.message);
    forget_request(c);
}

static int64_t advance(struct exporter *exporter) {
    struct collector *c = CONTAINER_OF(exporter, struct collector, exporter);
    if (exporter->background.stop_asked_at && (!c->has_hurried || c->failures == 0)) {
        c->has_hurried = true;
        c->failures = 0;
        c->resume_at = 0;
    }
    if (!c->post.is_open && clock_now() < c->resume_at)
        return c->resume_at;
    if (!c->post.is_open && !start_request(c))
        return 0;
    if (!post_advance(&c->post))
        return NEVER;
    take_answer(c);
    return clock_now();
}

static bool holds_back(const struct exporter *exporter, const struct config *next) {
    if (!CONTAINER_OF(exporter, struct collector, exporter)->post.is_open)
        return false;
    const struct url *now = &exporter->config->export.otlp.origin->url;
    return span_equal(now->authority, next->export.otlp.origin->url.authority);
}

const struct exporter_kind otlp_exporter = {
    "pacer-otlp", sizeof(struct collector), NULL, reset, advance, holds_back, queue_run};
