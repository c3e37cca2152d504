#include "features/jobs/manifest.h"

#include <ctype.h>
#include <inttypes.h>

#include "core/api/request.h"
#include "features/jobs/lifecycle.h"
#include "lib/base/text.h"

enum { TARGET_MAX = 2048, ENVELOPE_DEPTH = 3 };

#define REFUSE(manifest, ...) FAIL(&(manifest)->why, __VA_ARGS__)

struct reading {
    struct manifest *manifest;
    const struct config *config;
    struct buf *text;
};

int manifest_api_of(struct span target) {
    struct span path = span_cut(&target, '?');
    path = span_after(path, span_starts(path, "/v1/") ? 3 : 0);
    path.len -= span_ends(path, "/");
    return span_index(path, api_paths, API_COUNT);
}

bool manifest_name_is_secret(struct span name) {
    static const char *const words[] = {"auth",     "key",    "token",      "secret",    "cookie",
                                        "password", "passwd", "credential", "signature", "jwt"};
    char lower[IDENTIFIER_MAX];
    size_t len = 0;
    while (name.len && len < sizeof lower)
        lower[len++] = (char)tolower((unsigned char)text_take_percent_decoded(&name));
    for (size_t i = 0; i < COUNT(words); i++)
        if (span_contains((struct span){lower, len}, words[i]))
            return true;
    return false;
}

static struct span text_of(struct reading *r, const struct jnode *string) {
    buf_clear(r->text);
    jnode_add_text(r->text, string);
    return buf_span(r->text);
}

static bool check_target(struct manifest *manifest, struct span target) {
    bool is_plain = target.len <= TARGET_MAX;
    for (size_t i = 0; i < target.len; i++)
        is_plain &= target.at[i] > ' ' && target.at[i] <= '~' && target.at[i] != '#';
    if (!is_plain || manifest_api_of(target) == NONE)
        return REFUSE(manifest, "\"url\" must be /v1/chat/completions, /v1/completions, "
                                "/v1/responses, /v1/embeddings or /v1/messages.");
    for (span_cut(&target, '?'); target.len;) {
        struct span pair = span_cut(&target, '&'), name = span_cut(&pair, '=');
        if (manifest_name_is_secret(name))
            return REFUSE(manifest,
                          "The query parameter \"%.*s\" looks like a credential, and a job stores "
                          "none. Put it in the upstream's url instead.",
                          SPAN_ARG(span_head(name, 80)));
    }
    return true;
}

static bool note_model(struct reading *r, const struct jnode *name, struct job_request *request) {
    struct manifest *manifest = r->manifest;
    const struct workflow *workflow = config_workflow(r->config, text_of(r, name));
    const struct model *model = config_model(r->config, buf_span(r->text));
    if (model || (workflow && workflow->budget.model_count))
        request->traits |= TRAIT_NAMES_MODEL;
    model = model ? model : r->config->unlisted_model;
    if (model && model->upstream->forward_auth)
        manifest->forwarding_model = model;
    workflow = workflow ? workflow : r->config->default_workflow;
    struct span own = span_of(workflow->name);
    if (manifest->workflow_is_named)
        return true;
    manifest->other_workflow =
        manifest->workflow.at && !span_equal(manifest->workflow, own) ? workflow : NULL;
    if (manifest->other_workflow)
        return REFUSE(manifest,
                      "Its model leads to the workflow \"%s\", and an earlier one's to \"%s\". A "
                      "job has one workflow: name it in \"workflow\", or submit two jobs.",
                      own.at, manifest->workflow.at);
    manifest->workflow = own;
    return true;
}

static bool names_a_secret(struct reading *r, const struct jnode *object) {
    JNODE_EACH_KEY(key, object)
        if (jnode_is_set(jnode_value(key)) && manifest_name_is_secret(text_of(r, key)))
            return true;
    return false;
}

/* A request may tell the provider how to sign in at an MCP server. */
static bool check_servers(struct reading *r, const struct jnode *body) {
    bool has_credential = false;
    JNODE_EACH(server, jnode_get(body, "mcp_servers"))
        has_credential |= names_a_secret(r, server);
    JNODE_EACH(tool, jnode_get(body, "tools"))
        has_credential |=
            jnode_is(jnode_get(tool, "type"), "mcp") &&
            (names_a_secret(r, tool) || names_a_secret(r, jnode_get(tool, "headers")));
    return !has_credential ||
           REFUSE(r->manifest, "The request holds a credential for an MCP server, and a job stores "
                               "none. Send it as a plain call.");
}

/* What is wrong inside a body is that item's own result, as it would be a call's. */
bool manifest_take_body(struct manifest *manifest, const struct config *config,
                        const struct jnode *body, struct buf *text, struct job_request *request) {
    struct reading r = {manifest, config, text};
    struct request_facts facts = {0};
    struct request_names names;
    struct error ignored;
    request->body = jnode_raw(body);
    request->traits = 0;
    manifest->other_workflow = NULL;
    if (request_read((enum api)manifest_api_of(request->target), body, &facts, &names, &ignored))
        request->traits =
            (facts.hosted_tools ? TRAIT_ACTS : 0) | (facts.stream ? TRAIT_STREAMS : 0);
    return check_servers(&r, body) && note_model(&r, jnode_get(body, "model"), request);
}

static bool add_request(struct reading *r, struct span target, struct span custom_id,
                        const struct jnode *body) {
    struct job_request *request = &r->manifest->requests[r->manifest->count++];
    *request = (struct job_request){.target = target, .custom_id = custom_id};
    return manifest_take_body(r->manifest, r->config, body, r->text, request);
}

static bool pick_members(struct reading *r, const struct jnode *object, const char *const *names,
                         size_t count, const struct jnode **values) {
    const char *repeated = jnode_pick(object, names, count, values);
    if (repeated)
        return REFUSE(r->manifest, "\"%s\" stands twice.", repeated);
    JNODE_EACH_KEY(key, object) {
        if (jnode_index(key, names, count) != NONE)
            continue;
        struct spelling spelling = {.word = text_clip(text_of(r, key), 80)};
        for (size_t i = 0; i < count; i++)
            spelling_offer(&spelling, names[i]);
        return REFUSE(r->manifest, "The member \"%.*s\" is unknown%s%s%s", SPAN_ARG(spelling.word),
                      spelling.best ? "; did you mean \"" : ". Remove it.",
                      spelling.best ? spelling.best : "", spelling.best ? "\"?" : "");
    }
    return true;
}

static bool read_item(struct reading *r, const struct jnode *item) {
    enum { CUSTOM_ID, URL, BODY, PARAMS, METHOD, MEMBER_COUNT };
    static const char *const names[] = {"custom_id", "url", "body", "params", "method"};
    const struct jnode *given[MEMBER_COUNT];
    struct span target = SPAN("/v1/chat/completions");
    if (!jnode_has_type(item, J_OBJECT))
        return REFUSE(r->manifest, "It must be an object: {custom_id, url, body}, or a chat body.");
    jnode_pick(item, names, MEMBER_COUNT, given);
    if (!given[CUSTOM_ID] && !given[URL] && !given[BODY] && !given[PARAMS])
        return add_request(r, target, SPAN_NONE, item);
    const struct jnode *body = given[BODY] ? given[BODY] : given[PARAMS];
    if (!jnode_has_type(body, J_OBJECT) || (given[BODY] && given[PARAMS]))
        return REFUSE(r->manifest, "The request itself must be one object, under \"body\".");
    if (!pick_members(r, item, names, MEMBER_COUNT, given))
        return false;
    if (given[METHOD] && !span_is_nocase(text_of(r, given[METHOD]), "POST"))
        return REFUSE(r->manifest, "\"method\" must be POST.");
    const struct jnode *id = jnode_is_set(given[CUSTOM_ID]) ? given[CUSTOM_ID] : NULL;
    if (id && !(id->type == J_STRING ? text_of(r, id).len <= IDENTIFIER_MAX
                                     : id->type == J_NUMBER && id->len <= IDENTIFIER_MAX))
        return REFUSE(r->manifest, "\"custom_id\" must be text of at most %d bytes.",
                      IDENTIFIER_MAX);
    if (jnode_is_set(given[URL]))
        target = given[URL]->escaped ? arena_copy(&r->manifest->memory, text_of(r, given[URL]))
                                     : jnode_inner(given[URL]);
    else if (given[PARAMS]) /* the layout of Anthropic's batches */
        target = SPAN("/v1/messages");
    return check_target(r->manifest, target) && add_request(r, target, jnode_raw(id), body);
}

static bool make_room(struct manifest *manifest, size_t count) {
    if ((manifest->requests = arena_array(&manifest->memory, count, sizeof *manifest->requests)))
        return true;
    manifest->code = CODE_OVERLOADED;
    return REFUSE(manifest, "pacer is out of memory.");
}

/* The scanner gives a number in a list no node, so the text between the nodes must tell. */
static bool has_only_commas(struct span between) {
    for (size_t i = 0; i < between.len; i++)
        if (isdigit((unsigned char)between.at[i]))
            return false;
    return true;
}

static bool read_items(struct reading *r, const struct jnode *list) {
    struct manifest *manifest = r->manifest;
    size_t count = jnode_has_type(list, J_ARRAY) ? jnode_length(list) : 0;
    if (count == 0)
        return REFUSE(manifest, "\"requests\" must be a list of one or more requests.");
    if ((int64_t)count > r->config->limits.job_items) {
        manifest->code = CODE_BODY_TOO_LARGE;
        return REFUSE(manifest,
                      "The job has %zu items, over limits.job_items (%" PRId64
                      "). Split it, or raise the limit.",
                      count, r->config->limits.job_items);
    }
    if (!make_room(manifest, count))
        return false;
    const char *end = list->at;
    for (const struct jnode *item = jnode_first(list);; item = jnode_next(item)) {
        size_t index = manifest->count;
        bool is_next = has_only_commas(span_between(end, item ? item->at : list->at + list->len));
        if (is_next && !item)
            return true;
        if (!read_item(r, is_next ? item : NULL))
            return REFUSE(manifest, "requests[%zu]: %s", index, manifest->why.message);
        end = item->at + item->len;
    }
}

static bool read_job(struct reading *r, const struct jnode *json) {
    enum { WORKFLOW, REQUESTS, PARALLEL, MEMBER_COUNT };
    static const char *const names[] = {"workflow", "requests", "parallel"};
    const struct jnode *given[MEMBER_COUNT];
    struct manifest *manifest = r->manifest;
    if (!jnode_has_type(json, J_OBJECT))
        return REFUSE(manifest, "A job is an object: {workflow, requests, parallel}.");
    if (!pick_members(r, json, names, MEMBER_COUNT, given))
        return false;
    manifest->parallel = jnode_count(given[PARALLEL]);
    if (jnode_is_set(given[PARALLEL]) &&
        (manifest->parallel < 1 || manifest->parallel > JOB_PARALLEL_MAX))
        return REFUSE(manifest, "\"parallel\" must be a whole number from 1 to %d.",
                      JOB_PARALLEL_MAX);
    if (jnode_is_set(given[WORKFLOW])) {
        struct span name = text_of(r, given[WORKFLOW]);
        if (!text_is_identifier(name))
            return REFUSE(manifest, "\"workflow\" must be the name of a workflow.");
        if (manifest->workflow.at && !span_equal(manifest->workflow, name))
            return REFUSE(manifest, "\"workflow\" and x-pacer-workflow differ. Send only one.");
        manifest->workflow = arena_copy(&manifest->memory, name);
    }
    manifest->workflow_is_named = manifest->workflow.at != NULL;
    return read_items(r, given[REQUESTS]);
}

/* `target` is absent for a whole job. */
static bool read_text(struct manifest *manifest, const struct config *config, struct span text,
                      struct span workflow, struct span target) {
    *manifest = (struct manifest){.memory = arena_with_limit(GIB),
                                  .parallel = 1,
                                  .workflow = workflow,
                                  .code = CODE_INVALID_REQUEST};
    struct buf scratch = buf_with_limit(text.len + 4);
    struct reading r = {manifest, config, &scratch};
    struct jdoc doc = {.max_depth = (size_t)config->limits.json_depth + ENVELOPE_DEPTH,
                       .skip_array_numbers = true};
    text = text_skip_bom(text);
    const struct jnode *json = jdoc_scan(&doc, text);
    bool good;
    if (!json)
        good = REFUSE(manifest, "The request body is not valid JSON: %s, at byte %zu.", doc.problem,
                      doc.problem_offset);
    else if (doc.has_wide_text && !text_is_utf8(text))
        good = REFUSE(manifest, "The request body is not valid UTF-8.");
    else if (target.at)
        good = check_target(manifest, target) && make_room(manifest, 1) &&
               add_request(&r, arena_copy(&manifest->memory, target), SPAN_NONE, json);
    else
        good = read_job(&r, json);
    if (scratch.failed || manifest->memory.failed) {
        manifest->code = CODE_OVERLOADED;
        good = REFUSE(manifest, "pacer is out of memory.");
    }
    jdoc_free(&doc);
    buf_free(&scratch);
    return good;
}

bool manifest_read(struct manifest *manifest, const struct config *config, struct span text,
                   struct span named_workflow) {
    return read_text(manifest, config, text, named_workflow, SPAN_NONE);
}

bool manifest_of_call(struct manifest *manifest, const struct config *config, struct span target,
                      struct span body) {
    return read_text(manifest, config, body, SPAN_NONE, target);
}

void manifest_free(struct manifest *manifest) {
    arena_free(&manifest->memory);
}
