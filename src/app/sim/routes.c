/* Sends each request to its handler, and answers those that need no engine. */
#include <inttypes.h>

#include "app/sim/host.h"

void sim_respond(struct sim *sim, struct http_exchange *exchange, int status, const char *type) {
    char header[96];
    snprintf(header, sizeof header, "content-type: %s\r\n", type);
    if (!sim->out.failed)
        http_respond(exchange, status, span_of(header), buf_span(&sim->out));
    buf_clear(&sim->out);
    http_exchange_release(exchange);
}

void sim_refuse(struct sim *sim, struct http_exchange *exchange, enum api api, int status,
                const char *message) {
    sim_write_error(api, &(struct sim_error){status, NULL, message}, &sim->out);
    sim_respond(sim, exchange, status, "application/json");
}

static void serve_health(struct sim *sim, struct http_exchange *exchange) {
    sim_respond(sim, exchange, 200, "text/plain");
}

static void serve_metrics(struct sim *sim, struct http_exchange *exchange) {
    sim_metrics_write(&sim->engine.metrics, sim->options.engine.kv_tokens, &sim->out);
    sim_respond(sim, exchange, 200, "text/plain; version=0.0.4");
}

/* With the members that either SDK looks for. */
static void serve_models(struct sim *sim, struct http_exchange *exchange) {
    buf_add_text(&sim->out,
                 "{\"object\":\"list\",\"has_more\":false,\"data\":[{\"id\":\"" SIM_MODEL_NAME
                 "\",\"object\":\"model\",\"type\":\"model\",\"owned_by\":\"pacer\",\"created\":0,"
                 "\"created_at\":\"1970-01-01T00:00:00Z\",\"display_name\":\"Simulated\"}]}");
    sim_respond(sim, exchange, 200, "application/json");
}

static void serve_stats(struct sim *sim, struct http_exchange *exchange) {
    const struct sim_stats *s = &sim->stats;
    const struct sim_metrics *m = &sim->engine.metrics;
    const struct {
        const char *name;
        int64_t value;
    } counters[] = {
        {"requests", s->requests},
        {"completed", s->completed},
        {"cancelled", s->cancelled},
        {"refused", s->refused},
        {"broken", s->broken},
        {"open", s->open},
        {"peak_open", s->peak_open},
        {"rate_limited", s->rate_limited},
        {"faults", s->faults},
        {"running", m->running},
        {"waiting", m->waiting},
        {"preemptions", m->preemptions},
        {"input_tokens", m->prompt_tokens},
        {"cached_tokens", m->cached_tokens},
        {"output_tokens", m->generated_tokens},
    };
    for (size_t i = 0; i < COUNT(counters); i++)
        buf_printf(&sim->out, "%c\"%s\":%" PRId64, i ? ',' : '{', counters[i].name,
                   counters[i].value);
    buf_add_text(&sim->out, "}\n");
    sim_respond(sim, exchange, 200, "application/json");
}

static void set_faults(struct sim *sim, struct http_exchange *exchange) {
    const struct http_request *request = http_exchange_request(exchange);
    struct sim_faults faults = {.set_at = request->received_at};
    struct error error;
    if (!sim_faults_parse(&faults, request->body, &error)) {
        sim_refuse(sim, exchange, API_CHAT, 400, error.message);
        return;
    }
    sim->options.faults = faults;
    buf_printf(&sim->out, "{\"faults\":%zu}\n", faults.count);
    sim_respond(sim, exchange, 200, "application/json");
}

static const struct {
    const char *method, *path;
    void (*serve)(struct sim *sim, struct http_exchange *exchange);
} endpoints[] = {
    {"POST", "/v1/responses/input_tokens", sim_count_tokens},
    {"POST", "/v1/messages/count_tokens", sim_count_tokens},
    {"GET", "/v1/models", serve_models},
    {"GET", "/health", serve_health},
    {"GET", "/metrics", serve_metrics},
    {"GET", "/sim/stats", serve_stats},
    {"PUT", "/sim/faults", set_faults},
};

static void refuse_unread(struct sim *sim, struct http_exchange *exchange, enum api error_api) {
    const struct http_request *request = http_exchange_request(exchange);
    if (request->fault == FAULT_BODY_TOO_LARGE || request->fault == FAULT_HEAD_TOO_LARGE)
        sim_refuse(sim, exchange, error_api, 413, "the request is too large");
    else if (request->fault == FAULT_NO_ROOM)
        sim_refuse(sim, exchange, error_api, 503, "the simulator has no room for the request");
    else
        sim_refuse(sim, exchange, error_api, 400,
                   request->problem ? request->problem : "the request did not arrive whole");
}

static void dispatch(struct sim *sim, struct http_exchange *exchange) {
    const struct http_request *request = http_exchange_request(exchange);
    enum api error_api = span_starts(request->path, "/v1/messages") ? API_MESSAGES : API_CHAT;
    if (request->fault) {
        refuse_unread(sim, exchange, error_api);
        return;
    }
    int api = span_index(span_after(request->path, strlen("/v1")), api_paths, API_COUNT);
    if (api != NONE && sim_writers[api] && span_starts(request->path, "/v1") &&
        span_is(request->method, "POST")) {
        sim_accept(sim, exchange, (enum api)api);
        return;
    }
    for (size_t i = 0; i < COUNT(endpoints); i++) {
        if (span_is(request->path, endpoints[i].path) &&
            span_is(request->method, endpoints[i].method)) {
            endpoints[i].serve(sim, exchange);
            return;
        }
    }
    sim_refuse(sim, exchange, error_api, 404, "the simulator has no such method and path");
}

void sim_route(void *context, struct http_exchange *exchange) {
    struct sim *sim = context;
    dispatch(sim, exchange);
    jdoc_trim(&sim->doc);
}
