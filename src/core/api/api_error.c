#include "core/api/api_error.h"

#include "core/api/codec.h"
#include "lib/base/memory.h"
#include "lib/json/write.h"

#define AS_ROW(code, name, status) {name, status},
static const struct {
    const char *name;
    int status;
} codes[CODE_COUNT] = {CODES(AS_ROW)};

const char *code_name(enum code code) {
    return codes[code].name;
}

enum code code_named(struct span name) {
    for (enum code code = 0; code < CODE_COUNT; code++)
        if (span_is(name, codes[code].name))
            return code;
    return CODE_INVALID_REQUEST;
}

struct api_error api_error_of(enum code code, struct span message) {
    /* Whatever the lack looked like where it struck. A warning not to repeat must stand. */
    if (memory_lacked() && code != CODE_OUTCOME_UNKNOWN) {
        code = CODE_OVERLOADED;
        message = SPAN("pacer is out of memory.");
    }
    return (struct api_error){
        .status = codes[code].status, .code = span_of(codes[code].name), .message = message};
}

const char *api_error_openai_type(int status) {
    switch (status) {
    case 401:
        return "authentication_error";
    case 403:
        return "permission_error";
    case 429:
        return "rate_limit_error";
    case 504:
        return "timeout_error";
    default:
        return status < 500 ? "invalid_request_error" : "server_error";
    }
}

void api_error_open(struct buf *out, const struct api_error *error, const char *usual_type) {
    buf_add_text(out, "\"error\":{\"type\":");
    jwrite_string(out, error->type.len ? error->type : span_of(usual_type));
    buf_add_text(out, ",\"code\":");
    jwrite_string(out, error->code);
    buf_add_text(out, ",\"message\":");
    jwrite_string(out, error->message);
}

void api_error_write_openai(struct buf *out, const struct api_error *error, bool is_body,
                            struct span request_id) {
    (void)is_body, (void)request_id;
    api_error_open(out, error, api_error_openai_type(error->status));
    buf_add_text(out, ",\"param\":null}");
}

void api_error_write_body(struct buf *out, enum api api, const struct api_error *api_error,
                          struct span request_id) {
    buf_add_char(out, '{');
    codecs[api]->write_error(out, api_error, true, request_id);
    buf_add_char(out, '}');
}

void api_error_write_frame(struct buf *out, enum api api, const struct api_error *api_error,
                           int64_t sequence) {
    buf_add_text(out, "event: error\ndata: {\"type\":\"error\",\"sequence_number\":");
    buf_add_int(out, sequence);
    buf_add_char(out, ',');
    codecs[api]->write_error(out, api_error, false, SPAN_NONE);
    buf_add_text(out, "}\n\n");
}
