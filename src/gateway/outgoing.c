#include "gateway/outgoing.h"

#include <inttypes.h>
#include <stdlib.h>

#include "gateway/call.h"
#include "gateway/upstream_headers.h"
#include "policy/budget.h"

void outgoing_free(struct outgoing *outgoing) {
    if (!outgoing)
        return;
    buf_free(&outgoing->head);
    buf_free(&outgoing->edits);
    free(outgoing);
}

static bool fits(const struct call *call, const struct model *model, struct misfit *misfit) {
    const struct upstream *upstream = model->upstream;
    int64_t input = call->facts.longest_input_tokens;
    if (!(upstream->routes & ROUTE_BIT(call->route)))
        return FAIL(&misfit->why, "its upstream \"%s\" does not serve /v1%s", upstream->name,
                    route_paths[call->route]);
    if (call->counting || model->context_tokens == NONE || input <= model->context_tokens)
        return true;
    misfit->code = CODE_INPUT_TOO_LARGE;
    return FAIL(&misfit->why,
                "the input is about %" PRId64 " tokens, over its context_tokens of %" PRId64
                "; send less",
                input, model->context_tokens);
}

static struct request_shape shape_for(const struct call *call, const struct model *model) {
    const struct budget *budget = &call->budget;
    return (struct request_shape){
        .kind = model->upstream->kind,
        .model = model->name ? span_of(model->upstream_name) : SPAN_NONE,
        .max_output_tokens =
            budget_output_cap(budget, model, &call->facts, call->route == ROUTE_MESSAGES),
        .thinking = budget->thinking,
        .instructions = span_of(budget->instructions),
        .add_usage = call->trace.upstream_stream && model->upstream->stream_usage,
        .counting = call->counting};
}

static void write_head(struct buf *head, const struct call *call, const struct model *model,
                       size_t replica, size_t body_len) {
    const struct http_request *request = call->request;
    const char *path = !call->counting                 ? route_paths[call->route]
                       : call->route == ROUTE_MESSAGES ? "/messages/count_tokens"
                                                       : "/responses/input_tokens";
    fetch_add_request_line(head, model->upstream->replicas[replica], SPAN("POST"), span_of(path),
                           request->query);
    upstream_headers_add_request(head, model->upstream, request->head, true,
                                 call->route == ROUTE_MESSAGES);
    /* Servers that compress a stream tend to hold its events back. */
    buf_add_text(head, call->trace.upstream_stream ? "accept-encoding: identity\r\n"
                                                   : "accept-encoding: gzip\r\n");
    buf_add_text(head, "content-length: ");
    buf_add_int(head, (int64_t)body_len);
    buf_add_text(head, "\r\n\r\n");
}

/* Takes `edits`, which the body's parts may point into. */
static struct outgoing *assemble(const struct call *call, const struct model *model, size_t replica,
                                 const struct span *body, size_t count, struct buf *edits) {
    struct outgoing *outgoing = malloc(sizeof *outgoing + (count + 1) * sizeof *body);
    if (!outgoing)
        return NULL;
    *outgoing =
        (struct outgoing){.head = buf_with_limit((size_t)call->config->limits.headers + MIB),
                          .edits = buf_take(edits),
                          .part_count = count + 1};
    size_t body_len = 0;
    for (size_t i = 0; i < count; i++)
        body_len += (outgoing->parts[i + 1] = body[i]).len;
    buf_reserve(&outgoing->head, 512);
    write_head(&outgoing->head, call, model, replica, body_len);
    outgoing->parts[0] = buf_span(&outgoing->head);
    if (!outgoing->head.failed)
        return outgoing;
    outgoing_free(outgoing);
    return NULL;
}

struct outgoing *outgoing_new(struct call *call, const struct model *model, size_t replica,
                              struct misfit *misfit) {
    misfit->code = CODE_INVALID_REQUEST;
    if (!fits(call, model, misfit))
        return NULL;
    const struct jnode *json = call_request_json(call);
    struct request_shape shape = shape_for(call, model);
    struct jedit edit;
    jedit_init(&edit, call->body, 8 * shape.instructions.len + 64 * KIB);
    if (json && !request_edit(call->route, json, &call->facts, &shape, &edit, &misfit->why)) {
        jedit_free(&edit);
        return NULL;
    }
    struct span parts[JEDIT_PARTS_MAX];
    size_t count = json ? jedit_finish(&edit, parts) : 0;
    struct outgoing *outgoing =
        count ? assemble(call, model, replica, parts, count, &edit.text) : NULL;
    jedit_free(&edit);
    if (!outgoing) {
        misfit->code = CODE_OVERLOADED;
        error_format(&misfit->why, "pacer is out of memory");
    }
    return outgoing;
}
