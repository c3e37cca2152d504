#include "app/cli/check_fallbacks.h"

#include "core/config/models.h"

#define CONVERSATIONS (API_BIT(API_CHAT) | API_BIT(API_RESPONSES) | API_BIT(API_MESSAGES))

static bool is_typed(const struct model *model, enum api api) {
    return (model->typed_apis || model->upstream->lists_apis) && model->apis & API_BIT(api);
}

/* Most kinds of server have every route, although a model either embeds or writes. */
static bool is_for(const struct model *model, enum api api) {
    bool embeds = model_embeds(model);
    return model_serves(model, api) &&
           (api == API_EMBEDDINGS ? embeds || is_typed(model, api) : !embeds);
}

/* An embedding can only move to the same model elsewhere, and has no fallback reply. */
static bool has_fallback(const struct budget *budget, size_t first, enum api api) {
    for (size_t i = first; i < budget->model_count; i++) {
        const struct model *model = budget->models[i];
        bool is_same = span_equal(span_of(model->upstream_name),
                                  span_of(budget->models[first]->upstream_name));
        if ((api == API_EMBEDDINGS ? is_same && model_serves(model, api) : is_for(model, api)) &&
            (i > first || model->upstream->replica_count > 1))
            return true;
    }
    return api != API_EMBEDDINGS && budget->fallback_reply.text;
}

struct fallbacks fallbacks_of(const struct config *config, const struct budget *budget) {
    struct budget own = *budget;
    const struct model *any = config->unlisted_model;
    if (!own.model_count && !any)
        return (struct fallbacks){CONVERSATIONS, CONVERSATIONS,
                                  own.fallback_reply.text ? CONVERSATIONS : 0};
    if (!own.model_count) {
        own.models = &any;
        own.model_count = 1;
    }
    struct fallbacks all = {0};
    for (enum api api = 0; api < API_COUNT; api++) {
        size_t first = 0;
        while (first < own.model_count && !is_for(own.models[first], api))
            first++;
        if (first == own.model_count)
            continue;
        all.served |= API_BIT(api);
        all.claimed |=
            api != API_COMPLETIONS || is_typed(own.models[first], api) ? API_BIT(api) : 0;
        all.covered |= has_fallback(&own, first, api) ? API_BIT(api) : 0;
    }
    return all;
}

void fallbacks_add_names(struct buf *out, unsigned apis) {
    for (; apis; apis &= apis - 1) {
        int left = __builtin_popcount(apis);
        buf_printf(out, "%s%s", api_names[__builtin_ctz(apis)],
                   left > 2    ? ", "
                   : left == 2 ? " and "
                               : "");
    }
}
