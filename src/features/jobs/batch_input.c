#include "features/jobs/batch_input.h"

#include <inttypes.h>

#include "features/jobs/file_rows.h"
#include "lib/base/digest.h"
#include "lib/base/memory.h"
#include "lib/base/text.h"
#include "lib/json/write.h"

/* A line may hold this much beside its body. */
#define ENVELOPE_BYTES (4 * KIB)

enum { CUSTOM_ID, METHOD, URL, BODY, MEMBER_COUNT };
static const char *const member_names[MEMBER_COUNT] = {"custom_id", "method", "url", "body"};

struct seen_id {
    struct map_node node;
    struct digest digest;
    int64_t line;
};

static size_t line_limit(const struct batch_input *input) {
    return (size_t)input->config->limits.body + ENVELOPE_BYTES;
}

void batch_input_start(struct batch_input *input, const struct config *config, struct span endpoint,
                       struct span workflow) {
    *input = (struct batch_input){
        config,
        endpoint,
        .manifest = {.workflow = workflow, .workflow_is_named = workflow.at != NULL},
        .errors = buf_with_limit(MIB),
        .doc = {.max_depth = (size_t)config->limits.json_depth + 1, .skip_array_numbers = true},
        .id_memory = arena_with_limit(GIB)};
    input->text = input->scratch = buf_with_limit(line_limit(input) + FILE_PART_BYTES);
}

void batch_input_add_error(struct buf *out, const char *code, int64_t line, const char *param,
                           const char *message) {
    buf_printf(out, "%s{\"code\":\"%s\",\"message\":", span_ends(buf_span(out), "}") ? "," : "",
               code);
    jwrite_string(out, span_of(message));
    buf_add_text(out, ",\"param\":");
    jwrite_string(out, span_of(param));
    if (line == NONE)
        buf_add_text(out, ",\"line\":null}");
    else
        buf_printf(out, ",\"line\":%" PRId64 "}", line);
}

PRINTF_LIKE(4, 5)
static bool refuse(struct batch_input *input, const char *code, const char *param,
                   const char *format, ...) {
    struct error why;
    va_list arguments;
    va_start(arguments, format);
    error_vformat(&why, format, arguments);
    va_end(arguments);
    batch_input_add_error(&input->errors, code, input->line ? input->line : NONE, param,
                          why.message);
    input->has_ended |= ++input->error_count == BATCH_ERRORS_MAX;
    return false;
}

static struct span text_of(struct batch_input *input, const struct jnode *string) {
    input->scratch.len = 0;
    jnode_add_text(&input->scratch, string);
    return buf_span(&input->scratch);
}

static bool take_custom_id(struct batch_input *input, const struct jnode *id) {
    struct span text = text_of(input, id);
    if (!text.len || text.len > BATCH_CUSTOM_ID_MAX)
        return refuse(input, "invalid_custom_id", "custom_id",
                      "\"custom_id\" must be a string of 1 to %d bytes.", BATCH_CUSTOM_ID_MAX);
    struct seen_id *seen = arena_alloc(&input->id_memory, sizeof *seen);
    if (!seen || !digest_bytes(text, &seen->digest)) {
        input->id_memory.failed = input->has_ended = true;
        return false;
    }
    struct seen_id *same = MAP_FIND(&input->ids, MAP_KEY(seen->digest), struct seen_id, node);
    if (same)
        return refuse(input, "duplicate_custom_id", "custom_id",
                      "Line %" PRId64 " has the same custom_id. Each must be unique.", same->line);
    seen->line = input->line;
    map_add(&input->ids, &seen->node, MAP_KEY(seen->digest));
    return true;
}

static bool check_members(struct batch_input *input, const struct jnode *json,
                          const struct jnode **given) {
    const char *repeated = jnode_pick(json, member_names, MEMBER_COUNT, given);
    if (repeated)
        return refuse(input, "invalid_request", repeated, "\"%s\" stands twice.", repeated);
    for (size_t i = 0; i < MEMBER_COUNT; i++)
        if (!jnode_is_set(given[i]))
            return refuse(input, "missing_required_parameter", member_names[i],
                          "\"%s\" is missing. A line is {custom_id, method, url, body}.",
                          member_names[i]);
    if (!span_is_nocase(text_of(input, given[METHOD]), "POST"))
        return refuse(input, "invalid_method", "method", "\"method\" must be POST.");
    if (manifest_api_of(text_of(input, given[URL])) != manifest_api_of(input->endpoint))
        return refuse(input, "url_mismatch", "url", "\"url\" must be the batch's endpoint, %.*s.",
                      SPAN_ARG(input->endpoint));
    if (given[BODY]->type != J_OBJECT)
        return refuse(input, "invalid_request", "body", "\"body\" must be an object.");
    return take_custom_id(input, given[CUSTOM_ID]);
}

static bool take_body(struct batch_input *input, const struct jnode *body,
                      struct job_request *request) {
    struct manifest *manifest = &input->manifest;
    if (!manifest_take_body(manifest, input->config, body, &input->scratch, request))
        return manifest->other_workflow
                   ? refuse(input, "mismatched_model", "body.model",
                            "Its model leads to the workflow \"%s\", and an earlier line's to "
                            "\"%s\". A batch has one workflow: make two batches.",
                            manifest->other_workflow->name, manifest->workflow.at)
                   : refuse(input, "invalid_request", "body", "%s", manifest->why.message);
    struct span model = text_of(input, jnode_get(body, "model"));
    if (input->count++ == 0)
        snprintf(input->model, sizeof input->model, "%.*s",
                 SPAN_ARG(text_clip(model, IDENTIFIER_MAX)));
    else if (!span_is(model, input->model))
        input->model[0] = '\0';
    input->bytes += job_request_bytes(request);
    return true;
}

static bool read_line(struct batch_input *input, struct span line, struct job_request *request) {
    const struct jnode *json = jdoc_scan(&input->doc, line), *given[MEMBER_COUNT];
    if (!json)
        return refuse(input, "invalid_json_line", NULL,
                      "This line is not valid JSON: %s, at byte %zu. Each line must hold one whole "
                      "request.",
                      input->doc.problem, input->doc.problem_offset);
    if (input->doc.has_wide_text && !text_is_utf8(line))
        return refuse(input, "invalid_encoding", NULL,
                      "This line is not valid UTF-8. Save the file as UTF-8.");
    if (json->type != J_OBJECT)
        return refuse(input, "invalid_json_line", NULL,
                      "This line is not a JSON object. Each line must hold one request, with no "
                      "list around them.");
    if (!check_members(input, json, given))
        return false;
    *request =
        (struct job_request){.target = input->endpoint, .custom_id = jnode_raw(given[CUSTOM_ID])};
    return take_body(input, given[BODY], request);
}

/* For the faults after which it makes no sense to read on. `line` may be unfinished. */
static bool may_go_on(struct batch_input *input, struct span line) {
    const struct limits *limits = &input->config->limits;
    if (input->line == 1 && (text_is_utf16(line) || memchr(line.at, '\0', MIN(line.len, 2))))
        return refuse(input, "invalid_encoding", NULL,
                      "The file is UTF-16 or UTF-32. Save it as UTF-8.");
    if (line.len > line_limit(input))
        return refuse(input, "line_too_long", NULL,
                      "This line is over limits.body (%" PRId64
                      " bytes). Send less, or raise the limit.",
                      limits->body);
    return input->count < limits->job_items || !span_trim(line).len ||
           refuse(input, "too_many_tasks", NULL,
                  "The file has more requests than limits.job_items (%" PRId64
                  "). Split it, or raise the limit.",
                  limits->job_items);
}

static void end(struct batch_input *input) {
    input->line = 0;
    input->has_ended = true;
    if (!input->count && !input->error_count)
        refuse(input, "empty_file", NULL, "The file has no requests.");
}

bool batch_input_next(struct batch_input *input, struct job_request *request) {
    while (!input->has_ended) {
        struct span all = span_after(buf_span(&input->text), input->used), rest = all;
        struct span line = span_cut(&rest, '\n');
        if (line.len == all.len && !input->has_all && line.len <= line_limit(input))
            return false;
        input->used += all.len - rest.len;
        input->line++;
        struct span json = span_trim(text_skip_bom(line)); /* joined files keep their marks */
        if (!all.len || !may_go_on(input, line))
            end(input);
        else if (json.len && read_line(input, json, request))
            return true;
    }
    return false;
}

void batch_input_make_room(struct batch_input *input) {
    buf_drop(&input->text, input->used);
    input->used = 0;
}

bool batch_input_lacked_memory(const struct batch_input *input) {
    return input->text.failed || input->scratch.failed || input->errors.failed ||
           input->id_memory.failed || memory_lacked();
}

void batch_input_free(struct batch_input *input) {
    buf_free(&input->text);
    buf_free(&input->scratch);
    buf_free(&input->errors);
    jdoc_free(&input->doc);
    map_free(&input->ids);
    arena_free(&input->id_memory);
}
