/* A workflow's `experiment`. Its `when` and `set` become one of the workflow's rules. */
#include "core/config/sections.h"
#include "core/config/source.h"
#include "lib/json/write.h"

#define TEXT_LIMIT (16 * MIB)

const char *const experiment_mode_names[EXPERIMENT_MODE_COUNT] = {"shadow", "canary"};
static const char *const promotion_names[] = {"manual", "auto"};

static bool finish_judge(struct reader *reader, const struct node *map, void *target) {
    struct judge *judge = target;
    if (!check_converses(reader, map, "model", judge->model, "judge") ||
        !read_section(reader, &budget_section, &(struct node){0}, &judge->budget))
        return false;
    judge->budget.models = &judge->model;
    judge->budget.model_count = judge->model != NULL;
    return true;
}

static const struct key judge_keys[] = {
    {"model", KEY_REFERENCE, FIELD(judge, model), .about = "The model that scores both answers",
     .required = true, .collection = COLLECTION_MODELS},
    {"rubric", KEY_TEXT, FIELD(judge, rubric), .about = "What makes an answer good",
     .otherwise = "correct, complete, as asked"},
};
static const struct section judge_section = {KEYS(judge_keys), .finish = finish_judge};

static bool read_candidate(struct reader *reader, const struct key *key, const struct node *map,
                           void *field) {
    static const char *const settled[] = {"approval", "async"};
    for (size_t i = 0; i < COUNT(settled); i++)
        if (tree_get(map, settled[i]))
            return REFUSE_KEY(reader, map, settled[i],
                              "an experiment cannot change this key; it holds for both sides");
    return read_overrides(reader, key, map, field);
}

static const struct key experiment_keys[] = {
    {"set", KEY_CUSTOM, FIELD(experiment, rule.set),
     .about = "The workflow keys to try, any that a rule can set but `approval` and `async`",
     .required = true, .read = read_candidate, .section = &budget_section},
    {"when", KEY_SECTION, FIELD(experiment, rule.when),
     .about = "The conditions for taking part, as in a rule", .section = &conditions_section},
    {"mode", KEY_CHOICE, FIELD(experiment, mode),
     .about = "Whether the candidate answers unseen, or serves some users", .fallback = "shadow",
     CHOICES(experiment_mode_names)},
    {"share", KEY_SHARE, FIELD(experiment, share),
     .about = "The share of calls shadowed, or of users in the canary", .fallback = "10%",
     RANGE(0, 100)},
    {"margin", KEY_SHARE, FIELD(experiment, margin),
     .about = "The loss of quality that is acceptable", .fallback = "2%", RANGE(0, 50)},
    {"judge", KEY_SECTION, FIELD(experiment, judge), .about = "Has a model score the answers",
     .section = &judge_section},
    {"max_usd", KEY_DECIMAL, FIELD(experiment, max_usd),
     .about = "The cap on what all shadow and judge calls cost", DOLLARS},
    {"promote", KEY_CHOICE, FIELD(experiment, promotion),
     .about = "Whether a good canary's share rises by itself", .fallback = "manual",
     CHOICES(promotion_names)},
    {"examples", KEY_COUNT, FIELD(experiment, examples),
     .about = "How many of the worst pairs are stored, with their text", .fallback = "0",
     RANGE(0, 100)},
    {"notify", KEY_REFERENCE, FIELD(experiment, notify), .about = "The webhook to tell",
     .otherwise = "the first alert's, else the first", .collection = COLLECTION_WEBHOOKS},
};
const struct section experiment_section = {KEYS(experiment_keys)};

bool read_experiment(struct reader *reader, const struct key *key, const struct node *map,
                     void *field) {
    struct experiment *experiment = arena_array(reader->memory, 1, sizeof *experiment);
    if (!experiment)
        return REFUSE_FULL(reader, map);
    *(struct experiment **)field = experiment;
    if (!read_section(reader, key->section, map, experiment))
        return false;
    return experiment->promotion != PROMOTE_AUTO || experiment->mode == EXPERIMENT_CANARY ||
           REFUSE_KEY(reader, map, "promote", "only a canary can be promoted; add mode: canary");
}

static uint64_t hash_of(uint64_t before, struct span text) {
    struct digest digest = {0};
    bool is_made = digest_fields((struct span[]){MAP_KEY(before), text}, 2, &digest);
    return is_made ? digest_hash(&digest) : 0; /* memory_lacked refuses the file */
}

/* Of what the file says, in any order of keys. Unlike a cache's fingerprint it stays the same when
 * a credential or an address changes, so that no stopped canary starts again for that. */
static uint64_t hash_node(struct reader *reader, const struct node *node) {
    if (!node)
        return 0;
    struct node list = node->kind == NODE_SCALAR ? node_as_list(node) : *node;
    uint64_t sum = 0;
    for (size_t i = 0; i < list.count; i++) {
        const struct node *child = &list.children[i];
        if (node->kind == NODE_MAP) {
            sum += hash_of(hash_node(reader, child), span_of(child->key));
        } else if (child->kind != NODE_SCALAR) {
            sum = hash_of(sum + hash_node(reader, child), SPAN(""));
        } else {
            buf_clear(&reader->text);
            (void)!source_expand(span_of(child->text), &reader->text, &(struct error){0});
            const struct model *model =
                names_find(&reader->collections[COLLECTION_MODELS], buf_span(&reader->text));
            sum = hash_of(sum, buf_span(&reader->text));
            sum = model ? hash_of(sum, span_of(model->upstream_name)) : sum;
        }
    }
    return sum;
}

static void identify(struct reader *reader, const struct node *map, const struct workflow *workflow,
                     struct experiment *experiment) {
    const struct node *own = tree_get(map, "experiment");
    uint64_t id = hash_of(hash_node(reader, tree_get(own, "set")), span_of(workflow->name));
    id = hash_of(id + hash_node(reader, tree_get(own, "when")),
                 span_of(experiment_mode_names[experiment->mode]));
    uint64_t basis = hash_of(id + hash_node(reader, tree_get(own, "judge")), SPAN("judge"));
    for (size_t row = 0; row < budget_section.key_count; row++) {
        const char *name = budget_section.keys[row].name;
        bool changes_answers = workflow->fingerprints[row] != 0;
        if (changes_answers || (experiment->rule.set.keys >> row & 1))
            basis += hash_of(hash_node(reader, tree_get(map, name)), span_of(name));
    }
    experiment->id = (int64_t)(id >> 1);
    experiment->basis = (int64_t)(basis >> 1);
}

static void add_scalar(struct buf *out, const char *text, bool is_plain) {
    if (is_plain && span_is_word(span_of(text), "._-/%"))
        buf_add_text(out, text);
    else
        jwrite_string(out, span_of(text));
}

static void add_flow(struct buf *out, const struct node *node) {
    bool is_map = node->kind == NODE_MAP;
    if (node_is_blank(node) || node->kind == NODE_SCALAR) {
        add_scalar(out, node_is_blank(node) ? "null" : node->text,
                   node->plain || node_is_blank(node));
        return;
    }
    buf_add_char(out, is_map ? '{' : '[');
    for (size_t i = 0; i < node->count; i++) {
        buf_add_text(out, i ? ", " : "");
        if (is_map) {
            add_scalar(out, node->children[i].key, true);
            buf_add_text(out, ": ");
        }
        add_flow(out, &node->children[i]);
    }
    buf_add_char(out, is_map ? '}' : ']');
}

static void add_line(struct buf *out, const char *start, const struct node *node) {
    buf_printf(out, "%s%s: ", start, node->key);
    add_flow(out, node);
    buf_add_char(out, '\n');
}

static const char *lines_to_paste(struct reader *reader, const char *name, const struct node *own) {
    const struct node *when = tree_get(own, "when"), *set = tree_get(own, "set");
    struct buf out = buf_with_limit(TEXT_LIMIT);
    buf_add_text(&out, "workflows:\n  ");
    add_scalar(&out, name, true);
    buf_add_text(&out, ":\n");
    if (node_is_blank(when)) {
        for (size_t i = 0; i < set->count; i++)
            add_line(&out, "    ", &set->children[i]);
    } else {
        add_line(&out, "    rules:\n      - ", when);
        add_line(&out, "        ", set);
    }
    const char *lines = out.failed ? NULL : arena_copy(reader->memory, buf_span(&out)).at;
    buf_free(&out);
    return lines;
}

/* It stands where its lines would be pasted: as the workflow's own keys, which every rule can
 * replace, or with conditions as the last rule. */
static bool add_rule(struct reader *reader, const struct node *own, struct workflow *workflow,
                     struct experiment *experiment) {
    size_t count = workflow->rule_count;
    if (count == CONFIG_RULES_MAX)
        return REFUSE(reader, own, "it counts as a rule, and at most %d fit", CONFIG_RULES_MAX);
    struct rule *rules = arena_array(reader->memory, count + 1, sizeof *rules);
    if (!rules)
        return REFUSE_FULL(reader, own);
    experiment->rule.name = EXPERIMENT_RULE;
    experiment->rule.is_experiment = true;
    experiment->position = node_is_blank(tree_get(own, "when")) ? 0 : count;
    for (size_t i = 0; i < count; i++) {
        if (strcmp(workflow->rules[i].name, EXPERIMENT_RULE) == 0)
            return REFUSE(reader, own, "rule %zu has its name; give that rule another", i + 1);
        rules[i + (i >= experiment->position)] = workflow->rules[i];
    }
    rules[experiment->position] = experiment->rule;
    workflow->rules = rules;
    workflow->rule_count++;
    return true;
}

bool finish_experiment(struct reader *reader, const struct node *map, struct workflow *workflow) {
    struct experiment *experiment = (struct experiment *)workflow->experiment;
    if (!experiment)
        return true;
    const struct node *own = tree_get(map, "experiment");
    size_t outside = reader_enter(reader, "experiment");
    if (!experiment->rule.set.keys)
        return REFUSE(reader, own, "the key \"set\" is missing");
    identify(reader, map, workflow, experiment);
    if (!(experiment->lines = lines_to_paste(reader, workflow->name, own)))
        return REFUSE_FULL(reader, own);
    if (!add_rule(reader, own, workflow, experiment) ||
        !check_experiment_priced(reader, own, workflow))
        return false;
    reader->path.len = outside;
    reader->config->experiment_count++;
    return true;
}
