#include "core/config/wildcard.h"

#include "core/config/models.h"
#include "core/config/provider.h"

static const char *star_in(struct span text) {
    return text.len ? memchr(text.at, '*', text.len) : NULL;
}

static struct span after_star(struct span pattern) {
    return span_between(star_in(pattern) + 1, pattern.at + pattern.len);
}

bool wildcard_is(struct span name) {
    return star_in(name) && !star_in(after_star(name));
}

bool wildcard_fits(struct span pattern, struct span name, struct span *part) {
    if (!wildcard_is(pattern) || name.len < pattern.len)
        return false;
    struct span head = span_between(pattern.at, star_in(pattern)), tail = after_star(pattern);
    *part = span_head(span_after(name, head.len), name.len - head.len - tail.len);
    return span_equal(span_head(name, head.len), head) &&
           span_equal(span_after(name, name.len - tail.len), tail);
}

const char *wildcard_fill(struct span pattern, struct span part, struct arena *memory) {
    if (!star_in(pattern))
        return arena_copy(memory, pattern).at;
    size_t size = pattern.len + part.len;
    char *name = arena_alloc(memory, size);
    if (name)
        snprintf(name, size, "%.*s%.*s%.*s", (int)(star_in(pattern) - pattern.at), pattern.at,
                 SPAN_ARG(part), SPAN_ARG(after_star(pattern)));
    return name;
}

bool wildcard_is_prefix(const struct model *model) {
    return span_ends(span_of(model->name), "/*") && strcmp(model->upstream_name, "*") == 0;
}

static const struct model *longest_fit(const struct config *config, struct span name,
                                       struct span *part) {
    const struct model *best = NULL;
    for (size_t i = 0; i < config->wildcard_count; i++) {
        const struct model *model = config->wildcards[i];
        struct span own;
        if (wildcard_fits(span_of(config->models[model->index].name), name, &own) &&
            (!best || own.len < part->len)) {
            best = model;
            *part = own;
        }
    }
    return best;
}

/* Of the prefixes whose provider has the name, the maker's own is better than a host's. */
static const struct model *by_real_name(const struct config *config, struct span name) {
    const struct model *host = NULL, *maker = NULL;
    for (size_t i = 0; i < config->wildcard_count; i++) {
        const struct model *model = config->wildcards[i];
        const char *provider = model->upstream->provider;
        if (!provider || !wildcard_is_prefix(&config->models[model->index]))
            continue;
        if (!maker && span_is(span_of(provider_of_model(name)), provider))
            maker = model;
        if (catalogue_match(&config->catalogue, provider, name)) {
            if (model == maker)
                return model;
            host = host ? host : model;
        }
    }
    return host ? host : maker;
}

/* A file's patterns go first. Without a file real names do: "openai/gpt-oss-120b" is Groq's. */
static const struct model *find(const struct config *config, struct span name, struct span *part) {
    const struct model *fit = longest_fit(config, name, part);
    const struct model *real = fit && !config->any_workflow ? NULL : by_real_name(config, name);
    if (real)
        *part = name;
    return real ? real : fit ? fit : config->unlisted_model;
}

const struct model *wildcard_find(const struct config *config, struct span name) {
    return find(config, name, &(struct span){0});
}

bool wildcard_describe(const struct config *config, struct span name, struct arena *memory,
                       struct model *model) {
    struct span part = SPAN_NONE;
    const struct model *found = find(config, name, &part);
    if (!found)
        return false;
    *model = *found;
    if (found != config->unlisted_model) {
        if (!(model->upstream_name = wildcard_fill(span_of(found->upstream_name), part, memory)))
            return false;
        name = span_of(model->upstream_name);
        /* What was listed for a fixed name is listed again. */
        model->context_tokens = model->context_is_listed ? NONE : model->context_tokens;
        model->max_output_tokens = model->output_limit_is_listed ? NONE : model->max_output_tokens;
    }
    model_describe(config, model, name);
    return true;
}
