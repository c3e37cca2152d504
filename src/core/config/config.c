#include "core/config/config.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "core/api/accept.h"
#include "core/config/environment.h"
#include "core/config/outline.h"
#include "core/config/sections.h"
#include "lib/base/memory.h"

#define FILE_LIMIT (4 * MIB)
#define MEMORY_LIMIT (64 * MIB)

struct snapshot {
    struct config config;
    atomic_size_t holders;
    struct arena memory;
    struct names collections[COLLECTION_COUNT];
    struct compiled *compiled;
};

/* One reading of the file. The tree lasts no longer than this. */
struct load {
    struct arena tree_memory;
    struct node root;
    struct reader reader;
};

static struct snapshot *snapshot_of(const struct config *config) {
    return CONTAINER_OF(config, struct snapshot, config);
}

static struct node flag_node(const char *flag, const char *key, const char *text) {
    return (struct node){
        .kind = text ? NODE_SCALAR : NODE_MAP, .flag = flag, .key = key, .text = text};
}

/* A flag takes the place of its key in the tree, so that both pass the same checks. */
static void override(struct load *load, const char *flag, const char *key, const char *text) {
    if (text)
        load->root = tree_with(&load->tree_memory, &load->root, flag_node(flag, key, text));
}

static bool add_flag_upstream(struct load *load, const char *url) {
    static const char flag[] = "--upstream", name[] = "upstream";
    const struct node *defined = tree_get(&load->root, "upstreams");
    if (!node_is_blank(defined) && (defined->kind != NODE_MAP || defined->count))
        return REFUSE(&load->reader, defined,
                      "this file defines upstreams, and %s gives another; leave out the flag, or "
                      "run pacer without this file",
                      flag);
    struct arena *memory = &load->tree_memory;
    struct node upstream = flag_node(flag, name, NULL), all = flag_node(flag, "upstreams", NULL);
    upstream = tree_with(memory, &upstream, flag_node(flag, "url", url));
    upstream = tree_with(memory, &upstream, flag_node(flag, "forward_auth", "true"));
    load->root = tree_with(memory, &load->root, tree_with(memory, &all, upstream));
    if (!tree_get(&load->root, "passthrough"))
        override(load, flag, "passthrough", name);
    return true;
}

static void add_default(struct load *load, const char *collection) {
    struct node none = {.key = collection}, item = {.key = "default"};
    const struct node *items = tree_get(&load->root, collection);
    if (!tree_get(items, item.key))
        load->root = tree_with(&load->tree_memory, &load->root,
                               tree_with(&load->tree_memory, items ? items : &none, item));
}

typedef bool filler(struct load *load, const struct config_flags *flags);

static bool fill_all(struct load *load, const struct config_flags *flags) {
    char workers[24];
    snprintf(workers, sizeof workers, "%" PRId64, flags->workers);
    override(load, "--workers", "workers", flags->workers == NONE ? NULL : workers);
    override(load, "--listen", "listen", flags->listen);
    override(load, "--data-dir", "data_dir", flags->data_dir);
    if (flags->upstream && !add_flag_upstream(load, flags->upstream))
        return false;
    if (!load->reader.file && !flags->upstream)
        load->root = environment_tree(&load->tree_memory, &load->root);
    struct node outline = outline_tree(&load->tree_memory, &load->root);
    if ((load->reader.config->is_outline = flags->as_outline))
        load->root = outline;
    add_default(load, "workflows");
    add_default(load, "tiers");

    struct reader *reader = &load->reader;
    reader->config->path = arena_copy(reader->memory, span_of(reader->file)).at;
    reader->config->any_workflow = !reader->file;
    if (load->tree_memory.failed || reader->memory->failed)
        return REFUSE_FULL(reader, &load->root);
    return read_section(reader, &config_section, &load->root, reader->config) &&
           ((reader->config->outline = outline_text(reader->memory, &outline, reader->config)) ||
            REFUSE_FULL(reader, &load->root));
}

static bool fill_location(struct load *load, const struct config_flags *flags) {
    struct reader *reader = &load->reader;
    override(load, "--data-dir", "data_dir", flags->data_dir);
    if (!reader_expect_map(reader, &load->root) ||
        !read_key(reader, section_key(&config_section, "data_dir"), &load->root, reader->config))
        return false;
    const struct node *cluster = tree_get(&load->root, "cluster");
    reader_enter(reader, "cluster");
    return !cluster || (reader_check_keys(reader, &cluster_section, cluster) &&
                        read_key(reader, section_key(&cluster_section, "postgres"), cluster,
                                 &reader->config->cluster));
}

/* `text` is ignored where there is no file. */
static struct config *build(struct span text, const char *file, filler *fill,
                            const struct config_flags *flags, struct error *error) {
    struct snapshot *snapshot = memory_noted(calloc(1, sizeof *snapshot));
    if (!snapshot)
        return FAIL_NULL(error, "out of memory");
    atomic_init(&snapshot->holders, 1);
    snapshot->memory = arena_with_limit(MEMORY_LIMIT);
    struct load load = {.tree_memory = arena_with_limit(MEMORY_LIMIT),
                        .reader = {file, &load.root, &snapshot->config, &snapshot->memory,
                                   snapshot->collections, &snapshot->compiled, error,
                                   .path = buf_with_limit(4 * KIB),
                                   .text = buf_with_limit(FILE_LIMIT)}};
    bool ok = (!file || tree_parse(text, file, &load.tree_memory, &load.root, error)) &&
              fill(&load, flags);
    buf_free(&load.reader.path);
    buf_free(&load.reader.text);
    arena_free(&load.tree_memory);
    if (ok)
        return &snapshot->config;
    config_release(&snapshot->config);
    return NULL;
}

struct config *config_parse(struct span text, const struct config_flags *flags,
                            struct error *error) {
    return build(text, flags->file ? flags->file : CONFIG_DEFAULT_FILE, fill_all, flags, error);
}

/* A default file that is there but unreadable, like a broken link, must not pass for no file. */
static const char *choose_file(const struct config_flags *flags) {
    struct stat status;
    if (flags->file)
        return flags->file;
    return lstat(CONFIG_DEFAULT_FILE, &status) == 0 ? CONFIG_DEFAULT_FILE : NULL;
}

static struct config *load_file(const char *file, filler *fill, const struct config_flags *flags,
                                struct error *error) {
    struct buf text = buf_with_limit(FILE_LIMIT);
    struct config *config = NULL;
    memory_forget();
    if (!file || buf_read_file(&text, file, error))
        config = build(buf_span(&text), file, fill, flags, error);
    buf_free(&text);
    if (!memory_lacked())
        return config;
    config_release(config);
    return FAIL_NULL(error, "out of memory");
}

struct config *config_load(const struct config_flags *flags, struct error *error) {
    const char *file = choose_file(flags);
    if (file || flags->upstream || (flags->may_use_environment && environment_has_providers()))
        return load_file(file, fill_all, flags, error);
    return FAIL_NULL(error,
                     "there is no " CONFIG_DEFAULT_FILE
                     " here. Write one with \"pacer init\", name one with -c FILE, or do "
                     "without: pacer serve --upstream URL, or pacer serve with a key such as "
                     "OPENAI_API_KEY set");
}

struct config *config_load_location(const struct config_flags *flags, struct error *error) {
    return load_file(flags->data_dir ? NULL : choose_file(flags), fill_location, flags, error);
}

const struct config *config_hold(const struct config *config) {
    atomic_fetch_add_explicit(&snapshot_of(config)->holders, 1, memory_order_relaxed);
    return config;
}

void config_release(const struct config *config) {
    if (!config)
        return;
    struct snapshot *snapshot = snapshot_of(config);
    if (atomic_fetch_sub_explicit(&snapshot->holders, 1, memory_order_acq_rel) > 1)
        return;
    for (size_t i = 0; i < config->upstream_count; i++) {
        const struct upstream *upstream = &config->upstreams[i];
        for (size_t j = 0; j < upstream->replica_count; j++)
            origin_free(upstream->replicas[j]);
        for (size_t j = 0; upstream->settings && j < upstream->settings_count; j++)
            origin_free(upstream->settings[j].credential.issuer);
        for (size_t j = 0; upstream->metrics.origins && j < upstream->metrics.count; j++)
            origin_free(upstream->metrics.origins[j]);
    }
    origin_free(config->export.otlp.origin);
    for (size_t i = 0; i < config->webhook_count; i++)
        origin_free(config->webhooks[i].origin);
    for (struct compiled *item = snapshot->compiled; item; item = item->next)
        accept_free(item->accept);
    tls_free(config->tls);
    arena_free(&snapshot->memory);
    free(snapshot);
}

const struct workflow *config_workflow(const struct config *config, struct span name) {
    return names_find(&snapshot_of(config)->collections[COLLECTION_WORKFLOWS], name);
}

const struct model *config_model(const struct config *config, struct span name) {
    const struct model *model =
        names_find(&snapshot_of(config)->collections[COLLECTION_MODELS], name);
    const struct model_alias *alias = model ? NULL : names_find(&config->upstream_names, name);
    return alias ? alias->model : model;
}

const struct tenant *config_tenant(const struct config *config, struct span name) {
    return names_find(&snapshot_of(config)->collections[COLLECTION_TENANTS], name);
}

const struct tier *config_tier(const struct config *config, struct span name) {
    const struct tier *tier = names_find(&snapshot_of(config)->collections[COLLECTION_TIERS], name);
    return tier ? tier : config->default_tier;
}

const char *budget_message(const struct budget *budget, struct span stage_or_code) {
    for (size_t i = 0; i < budget->message_count; i++)
        if (span_is(stage_or_code, budget->messages[i].occasion))
            return budget->messages[i].text;
    return NULL;
}

void overrides_apply(const struct overrides *set, struct budget *budget) {
    struct name_list allowed = budget->context.tools;
    for (uint64_t keys = set->keys; keys; keys &= keys - 1) {
        const struct key *key = &budget_section.keys[__builtin_ctzll(keys)];
        memcpy((char *)budget + key->offset, (const char *)&set->values + key->offset, key->size);
    }
    if (!budget->context.tools.count) /* a rule about sizes must not let every tool in */
        budget->context.tools = allowed;
}

void rule_apply(const struct rule *rule, struct budget *budget) {
    overrides_apply(&rule->set, budget);
}
