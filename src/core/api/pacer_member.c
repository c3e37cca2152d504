#include "core/api/pacer_member.h"

#include <math.h>
#include <stdio.h>

#include "core/api/prompt_size.h"
#include "lib/base/text.h"

static bool pick(const struct jnode *object, const char *path, const char *const *names,
                 size_t count, const struct jnode **values, struct error *error) {
    JNODE_EACH_KEY(key, object) {
        if (jnode_index(key, names, count) != NONE)
            continue;
        struct spelling spelling = {.word = text_clip(jnode_inner(key), 64)};
        for (size_t i = 0; i < count; i++)
            spelling_offer(&spelling, names[i]);
        return FAIL(error, "The body member \"%s.%.*s\" is unknown%s%s%s", path,
                    SPAN_ARG(spelling.word), spelling.best ? "; did you mean \"" : ". Remove it.",
                    spelling.best ? spelling.best : "", spelling.best ? "\"?" : "");
    }
    const char *repeated = jnode_pick(object, names, count, values);
    return !repeated || FAIL(error, "The key \"%s.%s\" stands twice in the request. Send it once.",
                             path, repeated);
}

static bool is_name(const struct jnode *node) {
    struct buf text = buf_with_limit(IDENTIFIER_MAX);
    jnode_add_text(&text, node);
    bool good = !text.failed && text_is_identifier(buf_span(&text));
    buf_free(&text);
    return good;
}

static bool check_item(const struct jnode *item, size_t index, struct error *error) {
    enum { ID, TEXT, PRIORITY, REQUIRED, FORMAT, KEYS };
    static const char *const names[KEYS] = {"id", "text", "priority", "required", "format"};
    const struct jnode *at[KEYS];
    char path[48];
    snprintf(path, sizeof path, "pacer.context[%zu]", index);
    if (item->type != J_OBJECT)
        return FAIL(error, "%s must be an object with a \"text\".", path);
    if (!pick(item, path, names, KEYS, at, error))
        return false;
    if (!jnode_has_type(at[TEXT], J_STRING))
        return FAIL(error, "%s.text must be a string.", path);
    if (jnode_is_set(at[ID]) && !is_name(at[ID]) &&
        (at[ID]->type != J_NUMBER || at[ID]->len > IDENTIFIER_MAX))
        return FAIL(error, "%s.id must be a number, or 1 to %d bytes without control characters.",
                    path, IDENTIFIER_MAX);
    if (jnode_is_set(at[PRIORITY]) && isnan(jnode_number(at[PRIORITY])))
        return FAIL(error, "%s.priority must be a number.", path);
    if (jnode_is_set(at[REQUIRED]) && at[REQUIRED]->type != J_TRUE && at[REQUIRED]->type != J_FALSE)
        return FAIL(error, "%s.required must be true or false.", path);
    if (jnode_is_set(at[FORMAT]) && !jnode_is(at[FORMAT], "text") && !jnode_is(at[FORMAT], "html"))
        return FAIL(error, "%s.format must be \"text\" or \"html\".", path);
    return true;
}

/* Numbers in a list may have been given no node, so only the text shows them. */
static bool has_unseen_element(const struct jnode *list) {
    const char *at = list->at + 1;
    for (const struct jnode *element = jnode_first(list);; element = jnode_next(element)) {
        struct span gap = span_between(at, element ? element->at : list->at + list->len - 1);
        if (span_trim(gap).len > 1 || (span_trim(gap).len && !span_is(span_trim(gap), ",")))
            return true;
        if (!element)
            return false;
        at = element->at + element->len;
    }
}

static bool check_list(const struct jnode *list, const char *name, const char *of, size_t most,
                       struct error *error) {
    return !jnode_is_set(list) ||
           (list->type == J_ARRAY && jnode_length(list) <= most && !has_unseen_element(list)) ||
           FAIL(error, "pacer.%s must be a list of at most %zu %s.", name, most, of);
}

bool pacer_member_check(enum api api, const struct jnode *member, struct error *error) {
    static const char *const names[] = {"context", "tools"};
    const struct jnode *at[COUNT(names)];
    if (!pick(member, "pacer", names, COUNT(names), at, error))
        return false;
    if (!api_has_conversation(api))
        return FAIL(error, "The body member \"pacer\" has no meaning on /v1%s. Remove it.",
                    api_paths[api]);
    if (!check_list(at[0], names[0], "objects", PACER_ITEMS_MAX, error) ||
        !check_list(at[1], names[1], "names", PACER_TOOLS_MAX, error))
        return false;
    size_t index = 0;
    JNODE_EACH(item, at[0])
        if (!check_item(item, index++, error))
            return false;
    JNODE_EACH(name, at[1])
        if (!is_name(name))
            return FAIL(error, "pacer.tools must be a list of names.");
    return true;
}

void pacer_member_count(const struct jnode *member, const struct counter *counter,
                        struct request_facts *facts) {
    int64_t size = 0;
    JNODE_EACH(item, jnode_get(member, "context"))
        size += size_of_text(counter, jnode_get(item, "text"));
    facts->has_pacer_member = member != NULL;
    facts->input_tokens += estimate_tokens(size);
    facts->longest_input_tokens += estimate_tokens(size);
}
