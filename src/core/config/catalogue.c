#include "core/config/catalogue.h"

#include <ctype.h>
#include <sys/stat.h>
#include <time.h>

#include "core/config/provider.h"
#include "core/config/source.h"

#define FILE_BYTES_MAX (32 * MIB)
enum { KEY_MAX = 2 * IDENTIFIER_MAX };

_Static_assert(offsetof(struct catalogue_entry, key) == offsetof(struct named, name) &&
                   offsetof(struct catalogue_entry, index) == offsetof(struct named, index),
               "a table of names holds entries");

struct loading {
    struct catalogue *catalogue;
    const char *const *providers;
    size_t provider_count;
    struct arena *memory;
    struct error *error;
    const struct catalogue_entry *like; /* the latest that was read from the same JSON, or NULL */
};

/* Absent if it is too long. */
static struct span key_of(struct span provider, struct span model, char key[KEY_MAX]) {
    if (provider.len + model.len + 1 > KEY_MAX)
        return SPAN_NONE;
    key[span_lower(provider, key).len] = '/';
    return (struct span){key, provider.len + 1 + span_lower(model, key + provider.len + 1).len};
}

static bool is_wanted(const struct loading *l, struct span spelled) {
    struct span provider = provider_usual_name(spelled);
    bool wanted =
        !l->providers || span_index_nocase(provider, l->providers, l->provider_count) != NONE;
    return wanted && provider.len && !provider_is_self_hosted(provider);
}

/* Most names start with their provider's, which callers do not send. */
static struct span without_provider(struct span name, struct span provider) {
    struct span rest = name, first = span_cut(&rest, '/');
    return rest.len && span_equal_nocase(provider_usual_name(first), provider) ? rest : name;
}

static bool add_entry(struct loading *l, const struct catalogue_source *source,
                      struct span provider, const struct jnode *name, const struct jnode *json) {
    char model_text[KEY_MAX], key_text[KEY_MAX];
    struct span fault = SPAN_NONE;
    size_t len = 0;
    for (struct span rest = jnode_inner(name); rest.len && len < KEY_MAX;)
        model_text[len++] = (char)jnode_take_character(&rest);
    struct span model = without_provider((struct span){model_text, len}, provider);
    struct span key = key_of(provider, model, key_text);
    if (!key.at || names_find(&l->catalogue->entries, key))
        return true;
    const char *kept = arena_copy(l->memory, key).at;
    struct catalogue_entry *entry = kept ? names_add(&l->catalogue->entries, kept) : NULL;
    if (entry && catalogue_entry_read(entry, json, l->like, l->memory, &fault)) {
        l->like = entry;
        entry->source = source;
        entry->model = kept + provider.len + 1;
        if (!span_is(model, entry->model))
            entry->model = arena_copy(l->memory, model).at;
        if (entry->model)
            return true;
    }
    if (!fault.at)
        return FAIL(l->error, "the catalogue is too large to hold");
    return FAIL(l->error, "%s: \"%.*s\" of \"%.*s\" must be a price in USD, as a number from 0",
                source->name, SPAN_ARG(text_clip(fault, 80)), SPAN_ARG(jnode_inner(name)));
}

static struct span provider_in(const struct jnode *entry) {
    return span_trim(jnode_inner(jnode_get(entry, "litellm_provider")));
}

static bool is_built_in(struct span provider) {
    for (const struct catalogue_part *part = catalogue_built_in; part->provider; part++)
        if (span_is_nocase(provider, part->provider))
            return true;
    return false;
}

/* LiteLLM's own file has many providers that pacer does not know. So only a name that is very
 * close to one in use is taken for a mistake. */
static bool check_unwanted(const struct loading *l, const char *file, const struct jnode *name) {
    struct spelling spelling = {.word = provider_in(jnode_value(name))};
    if (provider_is_known(spelling.word) || provider_is_self_hosted(spelling.word) ||
        is_built_in(spelling.word))
        return true;
    for (size_t i = 0; i < l->provider_count; i++)
        spelling_offer(&spelling, l->providers[i]);
    provider_offer_spellings(&spelling);
    if (!spelling.best || spelling.distance > MIN(spelling.word.len / 3, (size_t)2) ||
        !is_wanted(l, span_of(spelling.best)))
        return true;
    return FAIL(l->error,
                "%s: \"%.*s\" has the litellm_provider \"%.*s\", which no upstream has; did you "
                "mean \"%s\"?",
                file, SPAN_ARG(text_clip(jnode_inner(name), 80)),
                SPAN_ARG(text_clip(spelling.word, 80)), spelling.best);
}

static bool add_built_in(struct loading *l) {
    struct jdoc doc = {.max_depth = 16};
    bool good = true;
    for (const struct catalogue_part *part = catalogue_built_in; good && part->provider; part++) {
        if (!is_wanted(l, span_of(part->provider)))
            continue;
        const struct jnode *entries = jdoc_scan(&doc, (struct span){part->json, part->len});
        good = entries || FAIL(l->error, "out of memory");
        struct span provider = provider_usual_name(span_of(part->provider));
        const struct jnode *json = NULL;
        JNODE_EACH_KEY(name, entries) {
            if (jnode_is_set(jnode_value(name))) {
                json = jnode_value(name);
                l->like = NULL;
            }
            good = good && add_entry(l, part->source, provider, name, json);
        }
    }
    jdoc_free(&doc);
    return good;
}

static bool add_all(struct loading *l, const struct jnode *entries,
                    const struct catalogue_source *source) {
    size_t count = 0;
    JNODE_EACH_KEY(name, entries)
        count += is_wanted(l, provider_in(jnode_value(name)));
    for (const struct catalogue_part *part = catalogue_built_in; part->provider; part++)
        count += is_wanted(l, span_of(part->provider)) ? part->count : 0;
    if (!names_reserve(&l->catalogue->entries, l->memory, count, sizeof(struct catalogue_entry)))
        return FAIL(l->error, "the catalogue is too large to hold");
    JNODE_EACH_KEY(name, entries) {
        struct span provider = provider_in(jnode_value(name));
        l->like = NULL;
        if (is_wanted(l, provider)
                ? !add_entry(l, source, provider_usual_name(provider), name, jnode_value(name))
                : !check_unwanted(l, source->name, name))
            return false;
    }
    return add_built_in(l);
}

static const struct catalogue_source *describe_file(const char *file, struct arena *memory) {
    struct catalogue_source *source = arena_alloc(memory, sizeof *source);
    struct stat status;
    struct tm day;
    char date[16] = "unknown";
    if (stat(file, &status) == 0 && gmtime_r(&status.st_mtime, &day))
        strftime(date, sizeof date, "%Y-%m-%d", &day);
    if (source)
        *source = (struct catalogue_source){file, arena_copy(memory, span_of(date)).at};
    return source && source->date ? source : NULL;
}

static bool add_file(struct loading *l, const char *file, struct span text) {
    struct jdoc doc = {.max_depth = 32};
    const struct jnode *entries = jdoc_scan(&doc, text_skip_bom(text));
    const struct catalogue_source *source = describe_file(file, l->memory);
    bool has_models = false, good;
    JNODE_EACH_KEY(name, entries)
        has_models |= provider_in(jnode_value(name)).len > 0;
    if (!entries)
        good = FAIL(l->error, "%s is not JSON in UTF-8: %s, on line %d", file, doc.problem,
                    source_line_at(text_skip_bom(text), doc.problem_offset));
    else if (!has_models)
        good = FAIL(l->error,
                    "%s has no model with a \"litellm_provider\"; it must be laid out as LiteLLM's "
                    "model_prices_and_context_window.json is",
                    file);
    else
        good = source ? add_all(l, entries, source) : FAIL(l->error, "out of memory");
    jdoc_free(&doc);
    return good;
}

bool catalogue_load(struct catalogue *catalogue, const char *file, const char *const *providers,
                    size_t provider_count, struct arena *memory, struct error *error) {
    struct loading l = {catalogue, providers, provider_count, memory, error, NULL};
    if (!file)
        return add_all(&l, NULL, NULL);
    struct buf text = buf_with_limit(FILE_BYTES_MAX);
    bool good = buf_read_file(&text, file, error) && add_file(&l, file, buf_span(&text));
    buf_free(&text);
    return good;
}

bool catalogue_has_provider(const struct catalogue *catalogue, struct span provider) {
    for (size_t i = 0; i < catalogue->entries.count; i++) {
        struct span key = span_of(names_at(&catalogue->entries, i));
        if (span_equal_nocase(span_cut(&key, '/'), provider))
            return true;
    }
    return false;
}

const struct catalogue_entry *catalogue_find(const struct catalogue *catalogue,
                                             const char *provider, struct span model) {
    char text[KEY_MAX];
    struct span key = provider ? key_of(span_of(provider), model, text) : SPAN_NONE;
    return key.at ? names_find(&catalogue->entries, key) : NULL;
}

/* In a pattern, '9' stands for a digit. */
static bool ends_like(struct span name, struct span pattern) {
    for (size_t i = 0; i < pattern.len && name.len > pattern.len; i++) {
        char c = name.at[name.len - pattern.len + i];
        if (pattern.at[i] == '9' ? !isdigit((unsigned char)c) : c != pattern.at[i])
            return false;
    }
    return name.len > pattern.len;
}

static struct span family_of(struct span model) {
    static const char *const endings[] = {"-9999-99-99", "-99999999", "@99999999",
                                          "-9999",       "-99-99",    "-latest"};
    /* As Google and Bedrock write a resource. */
    static const char *const paths[] = {"models/", "publishers/", "projects/", "arn:aws"};
    const char *slash = model.len ? memrchr(model.at, '/', model.len) : NULL;
    for (size_t i = 0; slash && i < COUNT(paths); i++)
        if (span_starts(model, paths[i]))
            return span_between(slash + 1, model.at + model.len);
    if (span_starts(model, "gemini-") &&
        (span_ends(model, "-exp") || ends_like(model, SPAN("-999"))))
        return span_head(model, model.len - strlen("-exp"));
    const char *owner = span_starts(model, "ft:") ? memchr(model.at + 3, ':', model.len - 3) : NULL;
    if (owner)
        return span_between(model.at, owner);
    for (size_t i = 0; i < COUNT(endings); i++)
        if (ends_like(model, span_of(endings[i])))
            return span_head(model, model.len - strlen(endings[i]));
    return SPAN_NONE;
}

struct span catalogue_family(struct span model) {
    while (family_of(model).len)
        model = family_of(model);
    return model;
}

bool catalogue_names_release(struct span model) {
    return ends_like(model, SPAN("-9999"));
}

struct span catalogue_cut_geography(struct span *model) {
    static const char *const places[] = {"global", "us", "us-gov", "eu", "apac", "au",
                                         "ca",     "jp", "in",     "me", "sa"};
    struct span rest = *model, first = span_cut(&rest, '.');
    if (span_index(first, places, COUNT(places)) == NONE)
        return SPAN_NONE;
    *model = rest;
    return first;
}

/* The lists lack most geographies. One costs about what another does, and often more than global.
 */
static const struct catalogue_entry *find_at_bedrock(const struct catalogue *catalogue,
                                                     struct span model) {
    static const char *const stand_ins[2][4] = {{"", "global.", "regional.", "us."},
                                                {"us.", "regional.", "", "global."}};
    struct span place = catalogue_cut_geography(&model);
    const struct catalogue_entry *entry = NULL;
    for (size_t i = 0; !entry && i < COUNT(*stand_ins); i++) {
        char name[KEY_MAX];
        snprintf(name, sizeof name, "%s%.*s", stand_ins[place.at && !span_is(place, "global")][i],
                 SPAN_ARG(model));
        entry = catalogue_find(catalogue, "bedrock", span_of(name));
    }
    return entry;
}

struct span catalogue_cut_maker(struct span *model, const char *provider) {
    bool is_bedrock = span_is(span_of(provider), "bedrock");
    if (!is_bedrock)
        return span_cut(model, '/');
    if (span_starts(*model, "arn:"))
        *model = family_of(*model);
    catalogue_cut_geography(model);
    struct span maker = span_cut(model, '.');
    model->len -= ends_like(*model, SPAN("-v9:9")) ? strlen("-v9:9") : 0;
    return maker;
}

const struct catalogue_entry *catalogue_match(const struct catalogue *catalogue,
                                              const char *provider, struct span model) {
    bool is_bedrock = span_is(span_of(provider), "bedrock");
    const struct catalogue_entry *entry = NULL;
    for (; model.len && !entry; model = family_of(model))
        if (!(entry = catalogue_find(catalogue, provider, model)) && is_bedrock)
            entry = find_at_bedrock(catalogue, model);
    return entry;
}
