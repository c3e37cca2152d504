/* Reads a workflow's `rules`. */
#include <math.h>
#include <stdio.h>

#include "core/config/sections.h"

const struct node *reader_enter_rule(struct reader *reader, const struct node *map,
                                     const struct workflow *workflow, size_t index) {
    if (workflow->rules[index].is_experiment) {
        reader_enter(reader, "experiment");
        return tree_get(map, "experiment");
    }
    index -= workflow->rules[0].is_experiment;
    reader_enter(reader, "rules");
    reader_enter_position(reader, index);
    return &node_as_list(tree_get(map, "rules")).children[index];
}

static bool name_rule(struct reader *reader, const struct node *map, void *items, size_t index) {
    struct rule *rules = items;
    char name[32];
    snprintf(name, sizeof name, "rule-%zu", index + 1);
    if (!rules[index].name)
        rules[index].name = arena_copy(reader->memory, span_of(name)).at;
    if (!rules[index].name)
        return REFUSE_FULL(reader, map);
    for (size_t i = 0; i < index; i++)
        if (span_is(span_of(rules[i].name), rules[index].name))
            return REFUSE_KEY(reader, map, "name", "rule %zu is named \"%s\" too", i + 1,
                              rules[i].name);
    return true;
}

bool read_rules(struct reader *reader, const struct key *key, const struct node *node,
                void *field) {
    return read_sections(reader, key, node, field, "a rule needs \"when\" and \"set\"", name_rule);
}

bool read_overrides(struct reader *reader, const struct key *key, const struct node *map,
                    void *field) {
    struct overrides *set = field;
    if (!reader_check_keys(reader, key->section, map))
        return false;
    for (size_t i = 0; i < key->section->key_count; i++) {
        const struct key *row = &key->section->keys[i];
        if (!tree_get(map, row->name))
            continue;
        if (!read_key(reader, row, map, &set->values))
            return false;
        set->keys |= UINT64_C(1) << i;
    }
    return set->keys ? fingerprint_budget(reader, map, &set->fingerprints)
                     : REFUSE(reader, map, "name at least one of the workflow's keys");
}

bool finish_conditions(struct reader *reader, const struct node *map, void *target) {
    struct conditions *when = target;
    when->names_tools = !node_is_blank(tree_get(map, "has_tools"));
    for (size_t i = 0; i < map->count; i++)
        if (!node_is_blank(&map->children[i]))
            return true;
    bool is_left_out = !map->key; /* as an experiment's may be */
    return is_left_out || REFUSE(reader, map,
                                 "name at least one condition; what holds for every call belongs "
                                 "in the workflow itself");
}

const char *unknown_tier(const struct reader *reader, const struct name_list *list) {
    const struct names *tiers = &reader->collections[COLLECTION_TIERS];
    if (!tiers_are_named((const void *)tiers->items, tiers->count))
        return NULL;
    for (size_t i = 0; i < list->count; i++)
        if (!names_find(tiers, span_of(list->names[i])))
            return list->names[i];
    return NULL;
}

bool check_rules(struct reader *reader, const struct node *map, const struct workflow *workflow) {
    for (size_t i = 0; i < workflow->rule_count; i++) {
        const char *tier = unknown_tier(reader, &workflow->rules[i].when.tiers);
        if (tier) {
            const struct node *rule = reader_enter_rule(reader, map, workflow, i);
            return REFUSE_KEY(reader, rule, "when",
                              "unknown tier \"%s\"; define it under the top-level \"tiers\"", tier);
        }
        if (isnan(workflow->rules[i].when.error_budget_spent_over) ||
            !isnan(workflow->budget.error_budget))
            continue;
        const struct node *rule = reader_enter_rule(reader, map, workflow, i);
        return REFUSE_KEY(reader, rule, "when",
                          "error_budget_spent_over needs an error_budget in the workflow");
    }
    return true;
}
