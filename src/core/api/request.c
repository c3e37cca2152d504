#include "core/api/request.h"

#include "core/api/codec.h"
#include "core/api/pacer_member.h"
#include "core/api/prompt_size.h"
#include "lib/json/write.h"

static const struct jnode *find_user(const struct members *members) {
    const struct jnode *candidates[] = {members->at[M_USER], members->at[M_SAFETY_IDENTIFIER],
                                        jnode_get(members->at[M_METADATA], "user_id")};
    for (size_t i = 0; i < COUNT(candidates); i++)
        if (jnode_inner(candidates[i]).len)
            return candidates[i];
    return NULL;
}

bool request_read(enum api api, const struct jnode *body, struct request_facts *facts,
                  struct request_names *names, struct error *error) {
    *facts = (struct request_facts){.max_output_tokens = NONE, .choices = 1};
    *names = (struct request_names){0};
    if (body->type != J_OBJECT)
        return FAIL(error, "The request body must be a JSON object.");
    struct members members;
    const char *repeated = members_pick(api, body, &members);
    if (repeated)
        return FAIL(error, "The key \"%s\" stands twice in the request. Send it once.", repeated);
    if (jnode_inner(members.at[M_MODEL]).len)
        names->model = members.at[M_MODEL];
    names->user = find_user(&members);
    facts->stream = jnode_has_type(members.at[M_STREAM], J_TRUE);
    if (!members_check(&members, error))
        return false;
    if (members.at[M_PACER] && !pacer_member_check(api, members.at[M_PACER], error))
        return false;
    facts->has_tools = jnode_first(members.at[M_TOOLS]) || jnode_first(members.at[M_FUNCTIONS]);
    service_read(&facts->extras.service, members.at[M_SERVICE_TIER], members.at[M_SPEED],
                 members.at[M_INFERENCE_GEO]);
    note_cache_mark(members.at[M_CACHE_CONTROL], facts);
    bool readable = codecs[api]->inspect(&members, facts, error);
    pacer_member_count(members.at[M_PACER], NULL, facts);
    return readable;
}

void request_count(enum api api, const struct jnode *body, const struct counter *counter,
                   struct request_facts *facts) {
    struct members members;
    members_pick(api, body, &members);
    members.counter = counter;
    struct request_facts counted = {.choices = 1};
    if (!codecs[api]->inspect(&members, &counted, &(struct error){0}))
        return;
    pacer_member_count(members.at[M_PACER], counter, &counted);
    facts->input_tokens = counted.input_tokens;
    facts->longest_input_tokens = counted.longest_input_tokens;
}

bool request_edit(enum api api, const struct jnode *body, const struct request_facts *facts,
                  const struct request_shape *shape, struct jedit *edit, unsigned *made,
                  struct error *error) {
    struct members members;
    members_pick(api, body, &members);
    struct editing e = {&members, facts, shape, .edit = edit};
    if (shape->model.at && !jnode_equals(members.at[M_MODEL], shape->model))
        jwrite_string(jedit_set(edit, body, "model"), shape->model);
    if (shape->add_stream) {
        buf_add_text(jedit_set(edit, body, "stream"), "true");
        e.made |= EDIT_BIT(EDIT_STREAM);
    }
    const struct codec *codec = codecs[api];
    bool fits = !codec->edit || codec->edit(&e, error);
    *made |= e.made | (shape->instructions.len ? EDIT_BIT(EDIT_INSTRUCTIONS) : 0);
    return fits;
}
