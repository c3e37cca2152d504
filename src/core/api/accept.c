#include "core/api/accept.h"

#include <stdlib.h>

#include "core/api/codec.h"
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
    const struct codec *codec;
    const struct jnode *request;
    struct error *why;
    struct buf text;
    struct jdoc doc;
    size_t choice, calls; /* the choice at hand, counted from 1, and its tool calls so far */
    bool has_bad_call;
    /* The last tool's, as calls of one tool tend to come together. */
    const struct jnode *parameters;
    struct schema *schema;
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
    enum finish finish = r->codec->finish_of(choice);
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
    const struct jnode *parameters = jnode_get(tool, r->codec->tool_schema);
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

static bool check_call(struct review *r, struct asked_tool call) {
    if (r->calls > CALLS_MAX)
        return reject_call(r, "beyond the most that are checked");
    struct span name = unescape(r, call.name);
    const struct jnode *tool = find_tool(jnode_get(r->request, "tools"), name);
    if (!tool)
        tool = find_tool(jnode_get(r->request, "functions"), name);
    if (!tool)
        return reject_call(r, "to a tool that the request did not offer");
    if (call.form == TOOL_FREE_TEXT && !jnode_get(tool, "parameters"))
        return true;
    struct span json = call.form == TOOL_JSON
                           ? jnode_raw(call.arguments)
                           : unescape(r, call.form == TOOL_JSON_TEXT ? call.arguments : NULL);
    const struct jnode *value = jdoc_scan(&r->doc, json);
    if (!jnode_has_type(value, J_OBJECT))
        return reject_call(r, "whose input is not a JSON object");
    return check_arguments(r, tool, value);
}

static void visit_call(void *context, struct asked_tool call) {
    struct review *r = context;
    r->calls += call.form != TOOL_OTHER;
    if (r->accept->tool_calls && call.form > TOOL_BUILT_IN && !r->has_bad_call)
        r->has_bad_call = !check_call(r, call);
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
    if (accept->finished && !check_finished(r, choice))
        return false;
    r->calls = 0;
    if (r->codec->visit_calls)
        r->codec->visit_calls(choice, visit_call, r);
    if (r->has_bad_call)
        return false;
    buf_clear(&r->text);
    r->codec->add_text(choice, &r->text);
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
    if (!codecs[api]->generates)
        return true;
    struct review r = {.accept = accept,
                       .codec = codecs[api],
                       .request = request_body,
                       .why = why,
                       .text = buf_with_limit(jnode_raw(whole_reply).len),
                       .doc.max_depth = DEPTH_MAX};
    bool passes = true;
    CODEC_EACH_CHOICE(choice, r.codec, whole_reply) {
        r.choice++;
        passes = passes && check_choice(&r, choice);
    }
    schema_free(r.schema);
    jdoc_free(&r.doc);
    buf_free(&r.text);
    return r.choice ? passes : FAIL(why, "accept: the reply has no answer");
}

bool accept_needs_json(const struct accept *accept) {
    return accept && (accept->json || accept->schema);
}
