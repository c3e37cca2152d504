/* Jansson's "o" takes a NULL as a failure, which is how running out of memory travels up. */
#include "core/config/json_schema.h"

#include "core/config/sections.h"

#define NUMBER "[0-9]*\\.?[0-9]+"

static json_t *describe_section(const struct section *section);

static json_t *reference(const char *path) {
    return json_pack("{ss}", "$ref", path);
}

static json_t *any_scalar(void) {
    return json_pack("{s[sss]}", "type", "string", "number", "boolean");
}

static json_t *or_variable(json_t *value) {
    return json_pack("{s[oo]}", "anyOf", value, reference("#/definitions/variable"));
}

static json_t *matching(const char *pattern) {
    return or_variable(json_pack("{ssss}", "type", "string", "pattern", pattern));
}

static json_t *ranged(const char *type, const struct key *key) {
    return json_pack("{sssIsI}", "type", type, "minimum", (json_int_t)key->min, "maximum",
                     (json_int_t)key->max);
}

static json_t *one_of_choices(const struct key *key) {
    json_t *words = json_array();
    for (size_t i = 0; i < key->choice_count; i++)
        if (json_array_append_new(words, json_string(key->choices[i])) != 0) {
            json_decref(words);
            return NULL;
        }
    return or_variable(json_pack("{so}", "enum", words));
}

/* A single value stands for a list of one. */
static json_t *list_of(json_t *item, const struct key *key) {
    return json_pack("{s[o{sssOsI}]}", "anyOf", item, "type", "array", "items", item, "maxItems",
                     (json_int_t)key->max);
}

static json_t *map_of(json_t *item) {
    return json_pack("{ssso}", "type", "object", "additionalProperties", item);
}

static json_t *or_null(json_t *value) {
    return json_pack("{s[o{ss}]}", "anyOf", value, "type", "null");
}

static json_t *count_or_word(const struct key *key) {
    json_t *count = ranged("integer", key);
    return key->choices ? json_pack("{s[o{s[ss]}]}", "anyOf", count, "enum", key->choices[0],
                                    key->choices[1])
                        : count;
}

static json_t *describe_custom(const struct key *key) {
    if (key->section == &budget_section)
        return reference("#/definitions/overrides");
    if (key->section && key->max)
        return list_of(describe_section(key->section), key);
    if (key->section)
        return describe_section(key->section);
    if (key->read == read_messages || key->read == read_weights)
        return map_of(or_null(any_scalar()));
    return key->read == read_schema ? json_pack("{ss}", "type", "object") : any_scalar();
}

/* Only the providers' own kinds have a usual URL. */
static json_t *describe_upstream(void) {
    return json_pack("{s[o]s[{s[s]}{s[s]}{s[s]s{so}}]}", "allOf",
                     describe_section(&upstream_section), "anyOf", "required", "url", "required",
                     "replicas", "required", "kind", "properties", "kind",
                     or_variable(json_pack("{s[sssss]}", "enum", "openai", "anthropic", "gemini",
                                           "vertex", "bedrock")));
}

static json_t *describe_value(const struct key *key) {
    switch (key->type) {
    case KEY_COUNT:
        return or_variable(count_or_word(key));
    case KEY_DECIMAL:
        return or_variable(ranged("number", key));
    case KEY_DURATION:
        return matching("^(" NUMBER " ?(ms|s|m|h|d|w) ?)+$");
    case KEY_SIZE:
        return matching("^" NUMBER " ?([KkMmGgTt]i?)?[Bb]$");
    case KEY_SHARE:
        return matching("^" NUMBER " ?%$");
    case KEY_SWITCH:
        return or_variable(json_pack("{s[bbssss]}", "enum", true, false, "yes", "no", "on", "off"));
    case KEY_CHOICE:
        return one_of_choices(key);
    case KEY_CHOICES:
        return list_of(one_of_choices(key), key);
    case KEY_TEXT:
    case KEY_PATH:
    case KEY_REFERENCE:
        return any_scalar();
    case KEY_TEXTS:
    case KEY_ARGUMENTS:
    case KEY_REFERENCES:
        return list_of(any_scalar(), key);
    case KEY_HEADERS:
        return map_of(any_scalar());
    case KEY_SECTION:
        return describe_section(key->section);
    case KEY_COLLECTION:
        return map_of(key->section == &upstream_section ? describe_upstream()
                                                        : or_null(describe_section(key->section)));
    case KEY_CUSTOM:
        return describe_custom(key);
    }
    return NULL;
}

static json_t *describe_key(const struct key *key) {
    const char *usual = key->otherwise ? key->otherwise : key->fallback;
    json_t *about =
        usual ? json_sprintf("%s. Default: %s", key->about, usual) : json_string(key->about);
    return json_pack("{sos[o]}", "description", about, "allOf",
                     key->required ? describe_value(key) : or_null(describe_value(key)));
}

static json_t *describe_section(const struct section *section) {
    json_t *properties = json_object(), *required = json_array();
    int failed = 0;
    for (; section; section = section->included) {
        for (const struct key *key = section->keys; key < section->keys + section->key_count;
             key++) {
            failed |= json_object_set_new(properties, key->name, describe_key(key));
            if (key->required)
                failed |= json_array_append_new(required, json_string(key->name));
        }
    }
    return json_pack("{sssososb}", "type", failed ? NULL : "object", "properties", properties,
                     "required", required, "additionalProperties", false);
}

json_t *config_json_schema(void) {
    return json_pack("{sssss[o]s{s{ssss}so}}", "$schema", "http://json-schema.org/draft-07/schema#",
                     "title", "pacer's configuration", "allOf", describe_section(&config_section),
                     "definitions", "variable", "type", "string", "pattern", "\\$\\{\\w+\\}",
                     "overrides", describe_section(&budget_section));
}
