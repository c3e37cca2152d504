/* Takes out of an item that stays in Responses the id and the reasoning that are another's. */
#include "core/api/translate/history.h"

#include "core/api/responses/responses.h"

bool responses_id_is_own(const struct jnode *id) {
    struct span text = jnode_inner(id), prefix = span_cut(&text, '_');
    return prefix.len && span_starts(text, &OWN_ID_MARK[1]);
}

bool responses_item_stands_alone(const struct jnode *item) {
    const struct jnode *type = jnode_get(item, "type");
    size_t types = 0;
    JNODE_EACH_KEY(key, item) /* a provider may take the last of a repeated key */
        types += jnode_is(key, "type");
    if (!types)
        return jnode_get(item, "role") && jnode_get(item, "content");
    return types == 1 &&
           is_one_of(type, NAMES("message", "reasoning", "function_call", "function_call_output",
                                 "custom_tool_call", "custom_tool_call_output", "tool_search_call",
                                 "tool_search_output", "additional_tools", "web_search_call"));
}

void responses_clean_turn(const struct jnode *item, struct history *history, struct buf *out) {
    const struct jnode *id = jnode_get(item, "id");
    struct span encrypted = jnode_inner(jnode_get(item, "encrypted_content"));
    bool is_reasoning = jnode_is(jnode_get(item, "type"), "reasoning");
    bool loses_id = id && (responses_id_is_own(id) ||
                           (history->drops_ids && responses_item_stands_alone(item)));
    if (is_reasoning &&
        (encrypted.len ? seal_find(encrypted).at || history->drops_signatures : loses_id))
        return;
    if (loses_id && jnode_is(jnode_get(item, "type"), "web_search_call")) /* which is little else */
        return;
    add_comma(out);
    if (!loses_id || (is_reasoning && responses_item_is_encrypted(item))) {
        buf_add(out, jnode_raw(item));
        return;
    }
    buf_add_char(out, '{');
    add_members(out, item, NAMES("id"));
    buf_add_char(out, '}');
}
