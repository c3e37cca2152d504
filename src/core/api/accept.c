#include "core/api/accept.h"

#include <stdlib.h>

#include "core/api/answer_text.h"
#include "core/api/finish.h"
#include "lib/json/regex.h"
#include "lib/json/schema.h"

enum { DEPTH_MAX = 128, CALLS_MAX = 128, REGEX_WORK_BASE = 1 << 22, REGEX_WORK_PER_BYTE = 64 };

struct accept {
    bool json, finished, tool_calls;
    struct schema *schema;
    struct regex *regex, *not_regex;
};

/* One reply's check. */
struct review {
    const struct accept *accept;
    enum api api;
    const struct jnode *request;
    struct error *why;
    struct buf text;
    struct jdoc doc;
    size_t choice, calls; /* the choice at hand, counted from 1, and its tool calls so far */
    /* The last tool's, as calls of one tool tend to come together. */
    const struct jnode *parameters;
    struct schema *schema;
};

struct call {
    const struct jnode *name;
    const struct jnode *arguments; /* a string of JSON, or on Messages the object itself */
    bool takes_free_text;
};

static bool compile_regex(const char *key, const char *pattern, struct regex **regex,
                          struct error *error) {
    struct error cause;
    *regex = pattern ? regex_compile(span_of(pattern), 0, &cause) : NULL;
    return *regex || !pattern || FAIL(error, "%s: %s", key, cause.message);
}

static bool compile_schema(const char *json, struct schema **schema, struct error *error) {
    struct error cause;
    *schema = json ? schema_compile(span_of(json), &cause) : NULL;
    return *schema || !json || FAIL(error, "schema: %s", cause.message);
}

struct accept *accept_new(const struct accept_settings *settings, struct error *error) {
    struct accept *accept = malloc(sizeof *accept);
    if (!accept) {
        error_format(error, "out of memory");
        return NULL;
    }
    *accept = (struct accept){
        .json = settings->json, .finished = settings->finished, .tool_calls = settings->tool_calls};
    if (compile_schema(settings->schema_json, &accept->schema, error) &&
        compile_regex("regex", settings->regex, &accept->regex, error) &&
        compile_regex("not_regex", settings->not_regex, &accept->not_regex, error))
        return accept;
    accept_free(accept);
    return NULL;
}

void accept_free(struct accept *accept) {
    if (!accept)
        return;
    schema_free(accept->schema);
    regex_free(accept->regex);
    regex_free(accept->not_regex);
    free(accept);
}

static bool reject(struct review *r, const char *check, const char *problem) {
    if (r->choice > 1)
        return FAIL(r->why, "accept.%s: choice %zu %s", check, r->choice, problem);
    return FAIL(r->why, "accept.%s: the answer %s", check, problem);
}

static bool check_finished(struct review *r, const struct jnode *choice) {
    const char *member = r->api == API_MESSAGES ? "stop_reason" : "finish_reason";
    enum finish finish =
        r->api == API_RESPONSES ? finish_of_response(choice) : finish_of(jnode_get(choice, member));
    return finish < FINISH_LENGTH ||
           reject(r, "finished",
                  finish == FINISH_LENGTH    ? "was cut off at a token cap"
                  : finish == FINISH_FILTER  ? "was stopped by a content filter"
                  : finish == FINISH_UNKNOWN ? "ended for a reason that pacer does not know"
                                             : "is incomplete");
}

/* The object that has the tool's name and its parameters. */
static const struct jnode *find_tool(const struct jnode *tools, struct span name) {
    JNODE_EACH(tool, tools) {
        const struct jnode *group = jnode_get(tool, "tools"); /* a namespace of Responses */
        const struct jnode *found[] = {group ? find_tool(group, name) : tool,
                                       jnode_get(tool, "function"), jnode_get(tool, "custom")};
        for (size_t i = 0; i < COUNT(found); i++)
            if (jnode_equals(jnode_get(found[i], "name"), name))
                return found[i];
    }
    return NULL;
}

static struct span unescape(struct review *r, const struct jnode *string) {
    buf_clear(&r->text);
    jnode_add_text(&r->text, string);
    return buf_span(&r->text);
}

static bool reject_call(struct review *r, const char *problem) {
    struct error whole;
    error_format(&whole, "has a tool call (number %zu) %s", r->calls, problem);
    return reject(r, "tool_calls", whole.message);
}

static bool check_arguments(struct review *r, const struct jnode *tool, const struct jnode *value) {
    const struct jnode *parameters =
        jnode_get(tool, r->api == API_MESSAGES ? "input_schema" : "parameters");
    struct error cause, problem;
    if (parameters != r->parameters) {
        schema_free(r->schema);
        /* One that cannot be read is the caller's doing, and another model would fare no better. */
        r->schema = schema_compile_leniently(jnode_raw(parameters), &cause);
        r->parameters = parameters;
    }
    if (!r->schema || schema_check(r->schema, value, &cause))
        return true;
    error_format(&problem, "whose input %s", cause.message);
    return reject_call(r, problem.message);
}

static bool check_call(struct review *r, struct call call) {
    r->calls++;
    if (!r->accept->tool_calls)
        return true;
    if (r->calls > CALLS_MAX)
        return reject_call(r, "beyond the most that are checked");
    struct span name = unescape(r, call.name);
    const struct jnode *tool = find_tool(jnode_get(r->request, "tools"), name);
    if (!tool)
        tool = find_tool(jnode_get(r->request, "functions"), name);
    if (!tool)
        return reject_call(r, "to a tool that the request did not offer");
    if (call.takes_free_text && !jnode_get(tool, "parameters"))
        return true;
    struct span json =
        r->api == API_MESSAGES ? jnode_raw(call.arguments) : unescape(r, call.arguments);
    const struct jnode *value = jdoc_scan(&r->doc, json);
    if (!jnode_has_type(value, J_OBJECT))
        return reject_call(r, "whose input is not a JSON object");
    return check_arguments(r, tool, value);
}

static struct call call_of(const struct jnode *json, const char *arguments, bool takes_free_text) {
    return (struct call){jnode_get(json, "name"), jnode_get(json, arguments), takes_free_text};
}

static bool check_chat_calls(struct review *r, const struct jnode *message) {
    const struct jnode *legacy = jnode_get(message, "function_call");
    JNODE_EACH(call, jnode_get(message, "tool_calls")) {
        const struct jnode *custom = jnode_get(call, "custom");
        bool is_custom = jnode_is_set(custom);
        const struct jnode *json = is_custom ? custom : jnode_get(call, "function");
        if (!check_call(r, call_of(json, "arguments", is_custom)))
            return false;
    }
    return !jnode_is_set(legacy) || check_call(r, call_of(legacy, "arguments", false));
}

static bool check_calls(struct review *r, const struct jnode *choice) {
    /* The provider defines these, so there is no name or schema to hold them to. */
    static const char *const built_in[] = {"computer_call", "local_shell_call", "shell_call",
                                           "apply_patch_call"};
    r->calls = 0;
    if (r->api == API_CHAT)
        return check_chat_calls(r, jnode_get(choice, "message"));
    JNODE_EACH(item, jnode_get(choice, r->api == API_MESSAGES ? "content" : "output")) {
        const struct jnode *type = jnode_get(item, "type");
        bool is_custom = jnode_is(type, "custom_tool_call"), is_use = jnode_is(type, "tool_use");
        r->calls += jnode_index(type, built_in, COUNT(built_in)) != NONE;
        if ((is_custom || is_use || jnode_is(type, "function_call")) &&
            !check_call(r, call_of(item, is_use ? "input" : "arguments", is_custom)))
            return false;
    }
    return true;
}

static bool check_json(struct review *r, struct span text) {
    const struct jnode *value = jdoc_scan(&r->doc, text);
    struct error problem;
    if (!value) {
        error_format(&problem, "is not JSON: %s, at byte %zu", r->doc.problem,
                     r->doc.problem_offset);
        return reject(r, r->accept->json ? "json" : "schema", problem.message);
    }
    return !r->accept->schema || schema_check(r->accept->schema, value, &problem) ||
           reject(r, "schema", problem.message);
}

static bool check_regex(struct review *r, const char *key, const struct regex *regex,
                        enum regex_result wanted) {
    static const char *const problems[] = {[REGEX_NOT_FOUND] = "does not match",
                                           [REGEX_FOUND] = "matches",
                                           [REGEX_GAVE_UP] = "takes too much work to search"};
    int64_t work = REGEX_WORK_BASE + REGEX_WORK_PER_BYTE * (int64_t)r->text.len;
    enum regex_result result = regex ? regex_search(regex, buf_span(&r->text), &work) : wanted;
    return result == wanted || reject(r, key, problems[result]);
}

static bool check_choice(struct review *r, const struct jnode *choice) {
    const struct accept *accept = r->accept;
    if ((accept->finished && !check_finished(r, choice)) || !check_calls(r, choice))
        return false;
    buf_clear(&r->text);
    choice_add_text(r->api, choice, &r->text);
    struct span text = buf_span(&r->text);
    if (r->text.failed)
        return FAIL(r->why, "accept: out of memory");
    if (r->calls && span_trim(text).len == 0)
        return true;
    return ((!accept->json && !accept->schema) || check_json(r, text)) &&
           check_regex(r, "regex", accept->regex, REGEX_FOUND) &&
           check_regex(r, "not_regex", accept->not_regex, REGEX_NOT_FOUND);
}

bool accept_check(const struct accept *accept, enum api api, const struct jnode *request_body,
                  const struct jnode *whole_reply, struct error *why) {
    if (api == API_EMBEDDINGS)
        return true;
    const struct jnode *choice = choice_first(api, whole_reply);
    if (!choice)
        return FAIL(why, "accept: the reply has no answer");
    struct review r = {.accept = accept,
                       .api = api,
                       .request = request_body,
                       .why = why,
                       .text = buf_with_limit(whole_reply->len),
                       .doc.max_depth = DEPTH_MAX};
    bool passes = true;
    for (; choice && passes; choice = choice_next(api, choice)) {
        r.choice++;
        passes = check_choice(&r, choice);
    }
    schema_free(r.schema);
    jdoc_free(&r.doc);
    buf_free(&r.text);
    return passes;
}

bool accept_needs_json(const struct accept *accept) {
    return accept && (accept->json || accept->schema);
}
