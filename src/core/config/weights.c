/* A workflow's `weights`. */
#include "core/config/sections.h"

static bool read_weight(struct reader *reader, const struct node *node, struct model_weight *one) {
    static const struct key model = {.type = KEY_REFERENCE, .collection = COLLECTION_MODELS},
                            weight = {.type = KEY_DECIMAL, RANGE(0, 1000000000000)};
    struct node name = {NODE_SCALAR, node->line, .text = node->key};
    one->model = names_find(&reader->collections[COLLECTION_MODELS], span_of(node->key));
    if (!one->model && !read_reference(reader, &model, &name, (const void **)&one->model))
        return false;
    size_t outside = reader_enter(reader, node->key);
    if (!read_number(reader, &weight, node, &one->weight))
        return false;
    if (one->weight <= 0)
        return REFUSE(reader, node, "expected a number above 0");
    reader->path.len = outside;
    return true;
}

bool read_weights(struct reader *reader, const struct key *key, const struct node *map,
                  void *field) {
    if (!reader_expect_map(reader, map))
        return false;
    if (map->count > CONFIG_CANDIDATES_MAX)
        return REFUSE(reader, map, "at most %d models can have a weight", CONFIG_CANDIDATES_MAX);
    struct model_weight *weights = arena_array(reader->memory, map->count, sizeof *weights);
    if (!weights)
        return REFUSE_FULL(reader, map);
    for (size_t i = 0; i < map->count; i++)
        if (!read_weight(reader, &map->children[i], &weights[i]))
            return false;
    key_store_list(key, field, weights, map->count);
    return true;
}

static bool lists(const struct budget *budget, const struct model *model) {
    for (size_t i = 0; i < budget->model_count; i++)
        if (budget->models[i] == model)
            return true;
    return false;
}

bool check_weights(struct reader *reader, const struct node *map, const struct workflow *workflow) {
    const struct budget *budget = &workflow->budget;
    for (size_t i = 0; i < budget->weight_count; i++)
        if (!lists(budget, budget->weights[i].model))
            return REFUSE_KEY(reader, map, "weights", "\"%s\" is not among its \"models\"",
                              budget->weights[i].model->name);
    return true;
}
