#include <inttypes.h>

#include "app/sim/writer.h"
#include "lib/json/write.h"

static const struct error_names {
    int status;
    const char *openai_type, *openai_code, *anthropic_type;
} known[] = {
    {400, "invalid_request_error", NULL, "invalid_request_error"},
    {500, "server_error", NULL, "api_error"},
    {401, "invalid_request_error", "invalid_api_key", "authentication_error"},
    {403, "invalid_request_error", NULL, "permission_error"},
    {404, "invalid_request_error", NULL, "not_found_error"},
    {413, "invalid_request_error", NULL, "request_too_large"},
    {429, "rate_limit_error", "rate_limit_exceeded", "rate_limit_error"},
    {504, "server_error", NULL, "timeout_error"},
    {529, "server_error", NULL, "overloaded_error"},
};

static const struct error_names *names_of(int status) {
    for (size_t i = 0; i < COUNT(known); i++)
        if (known[i].status == status)
            return &known[i];
    return &known[status >= 500];
}

/* The "error" member. */
static void write_member(enum api api, const struct sim_error *error, struct buf *out) {
    const struct error_names *names = names_of(error->status);
    bool no_quota = span_is(span_of(error->code), "insufficient_quota");
    buf_add_text(out, "\"error\":{\"message\":");
    jwrite_string(out, span_of(error->message));
    if (api == API_MESSAGES) {
        buf_printf(out, ",\"type\":\"%s\"", names->anthropic_type);
        if (no_quota)
            buf_add_text(out, ",\"details\":{\"error_code\":\"enforced_spend_limit_reached\"}");
    } else {
        buf_printf(out, ",\"type\":\"%s\",\"param\":null,\"code\":",
                   no_quota ? error->code : names->openai_type);
        jwrite_string(out, span_of(error->code ? error->code : names->openai_code));
    }
    buf_add_char(out, '}');
}

void sim_write_error(enum api api, const struct sim_error *error, struct buf *out) {
    buf_add_text(out, api == API_MESSAGES ? "{\"type\":\"error\"," : "{");
    write_member(api, error, out);
    buf_add_char(out, '}');
}

void sim_write_error_event(struct sim_plan *p, const struct sim_error *error, struct buf *out) {
    if (p->api == API_RESPONSES)
        buf_printf(out, "event: error\ndata: {\"type\":\"error\",\"sequence_number\":%" PRId64 ",",
                   p->events++);
    else if (p->api == API_MESSAGES)
        buf_add_text(out, "event: error\ndata: {\"type\":\"error\",");
    else
        buf_add_text(out, "data: {");
    write_member(p->api, error, out);
    buf_add_text(out, "}\n\n");
}
