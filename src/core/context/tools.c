#include "core/context/tools.h"

#include "core/api/answer/writing.h"
#include "lib/base/text.h"

static bool is_listed(struct allow_lists lists, const struct jnode *name) {
    if (lists.workflow->count &&
        jnode_index(name, lists.workflow->names, lists.workflow->count) == NONE)
        return false;
    if (!jnode_is_set(lists.request))
        return true;
    struct buf text = buf_with_limit(IDENTIFIER_MAX);
    jnode_add_text(&text, name);
    bool found = false;
    JNODE_EACH(listed, lists.request)
        found = found || (!text.failed && jnode_equals(listed, buf_span(&text)));
    buf_free(&text);
    return found;
}

/* The name that bars a tool, or NULL. Every name that it has counts, so that one which the upstream
 * ignores cannot let it through. A provider's own tool may have only a type. */
static const struct jnode *barred_name(struct allow_lists lists, const struct jnode *tool,
                                       bool *is_named) {
    static const char *const names[] = {"name", "server_label", "mcp_server_name"};
    static const char *const wrappers[] = {"function", "custom"};
    JNODE_EACH_KEY(key, tool) {
        const struct jnode *value = jnode_value(key), *barred = NULL;
        if (jnode_index(key, wrappers, COUNT(wrappers)) != NONE) {
            barred = barred_name(lists, value, is_named);
        } else if (jnode_is_set(value) && jnode_index(key, names, COUNT(names)) != NONE) {
            *is_named = true;
            barred = is_listed(lists, value) ? NULL : value;
        }
        if (barred)
            return barred;
    }
    return NULL;
}

static bool is_barred(const struct jnode *tool, const void *context) {
    const struct allow_lists *lists = context;
    bool is_named = false;
    return barred_name(*lists, tool, &is_named) ||
           (!is_named && !is_listed(*lists, jnode_get(tool, "type")));
}

/* Chat offers this tool through a member of its own. */
static bool allows_web_search(struct allow_lists lists) {
    const struct span name = SPAN("web_search");
    bool is_asked_for = !jnode_is_set(lists.request);
    JNODE_EACH(listed, lists.request)
        is_asked_for |= jnode_equals(listed, name);
    return is_asked_for && (!lists.workflow->count ||
                            span_index(name, lists.workflow->names, lists.workflow->count) != NONE);
}

static bool refuse_choice(const struct jnode *name, struct error *error) {
    const char *advice = "context.tools of the workflow, or pacer.tools of the request, does not "
                         "allow. Allow it there, or change the tool choice.";
    if (!name)
        return FAIL(error, "The request's tool choice leaves only tools that %s", advice);
    return FAIL(error, "The request forces the tool \"%.*s\", which %s",
                SPAN_ARG(text_clip(jnode_inner(name), 64)), advice);
}

static bool check_choice(struct allow_lists lists, const struct jnode *choice, bool any_left,
                         struct jedit *edit, struct error *error) {
    static const char *const modes[] = {"auto", "none", "any", "required", "allowed_tools"};
    const struct jnode *type = jnode_inner(choice).at ? choice : jnode_get(choice, "type");
    bool is_named = false;
    const struct jnode *barred = barred_name(lists, choice, &is_named);
    if (barred)
        return refuse_choice(barred, error);
    if (!is_named && type && jnode_index(type, modes, COUNT(modes)) == NONE &&
        !is_listed(lists, type))
        return refuse_choice(type, error);
    if (!any_left)
        return !jnode_is_set(choice) || jnode_is(type, "auto") || jnode_is(type, "none") ||
               refuse_choice(NULL, error);
    const struct jnode *subset = jnode_get(choice, "allowed_tools");
    return thin_out(jnode_get(subset ? subset : choice, "tools"), is_barred, &lists, edit) ||
           refuse_choice(NULL, error);
}

bool tools_filter(const struct jnode *body, struct allow_lists lists, struct jedit *edit,
                  bool *withdraws, struct error *error) {
    /* Providers refuse an empty list, and a choice without a list. */
    static const struct {
        const char *list, *choice, *option;
    } groups[] = {{"tools", "tool_choice", "parallel_tool_calls"},
                  {"functions", "function_call", NULL},
                  {"mcp_servers", NULL, NULL}};
    const char *removed[2 + 3 * COUNT(groups)] = {"pacer"};
    size_t count = 1;
    bool has_list = lists.workflow->count || jnode_is_set(lists.request);
    for (size_t i = 0; has_list && i < COUNT(groups); i++) {
        bool any_left = thin_out(jnode_get(body, groups[i].list), is_barred, &lists, edit);
        if (groups[i].choice &&
            !check_choice(lists, jnode_get(body, groups[i].choice), any_left, edit, error))
            return false;
        const char *members[] = {groups[i].list, groups[i].choice, groups[i].option};
        for (size_t m = 0; !any_left && m < COUNT(members) && members[m]; m++)
            removed[count++] = members[m];
    }
    if (!allows_web_search(lists))
        removed[count++] = "web_search_options";
    *withdraws = edit->count > 0;
    for (size_t i = 1; i < count; i++)
        *withdraws |= jnode_get(body, removed[i]) != NULL;
    jedit_remove(edit, body, removed, count);
    return true;
}
