/* catalogue.h: what is known of hosted models: prices, limits and abilities.
 * Loading reads a file, so do it off the event loops. It then never changes, lives in the arena
 * that it was given, and may be read from any thread. */
#pragma once
#include "core/api/abilities.h"
#include "core/config/names.h"
#include "core/config/price.h"
#include "lib/base/error.h"

struct catalogue_source {
    const char *name; /* a package and its version, or a file */
    const char *date; /* as 2026-12-25 */
};

struct catalogue_entry {
    const char *key; /* "provider/model", in lower case */
    size_t index;
    const char *model; /* as its source spells it */
    const struct catalogue_source *source;
    struct price price;
    double us_host_factor, eu_host_factor, regional_factor; /* what a region multiplies it by */
    int64_t max_input_tokens, max_output_tokens;
    struct abilities abilities;
    bool embeds;
};

struct catalogue {
    struct names entries;
};

/* Loads the models of these providers, or of all if `providers` is NULL. Those in `file`, which may
 * be NULL, go before the built-in ones. */
MUST_USE bool catalogue_load(struct catalogue *catalogue, const char *file,
                             const char *const *providers, size_t provider_count,
                             struct arena *memory, struct error *error);
bool catalogue_has_provider(const struct catalogue *catalogue, struct span provider);
/* By that very name, in any case; or NULL. */
const struct catalogue_entry *catalogue_find(const struct catalogue *catalogue,
                                             const char *provider, struct span model);
/* Failing that, by the name without its date, "-latest", a fine-tuned model's owner or a resource's
 * path; at Bedrock, also in another geography. */
const struct catalogue_entry *catalogue_match(const struct catalogue *catalogue,
                                              const char *provider, struct span model);
/* The name without all of those. */
struct span catalogue_family(struct span model);
/* Takes the "eu." or the like off the name of an inference profile at Bedrock; absent if none. */
struct span catalogue_cut_geography(struct span *model);
/* Leaves in `*model` what its maker calls it, and returns the maker that a host puts in front. */
struct span catalogue_cut_maker(struct span *model, const char *provider);
/* It ends like "-2411": a release, which often has a price of its own. */
bool catalogue_names_release(struct span model);

/* catalogue_entry.c: fills in all but the names and source, from an entry in LiteLLM's layout.
 * False, with the name of the member at fault, if a price is not one. `like` is NULL, or was read
 * from the same JSON. */
MUST_USE bool catalogue_entry_read(struct catalogue_entry *entry, const struct jnode *json,
                                   const struct catalogue_entry *like, struct arena *memory,
                                   struct span *fault);

/* What the build makes of the pinned packages: entries in that layout, a provider at a time.
 * One that is null is like the one before. */
struct catalogue_part {
    const struct catalogue_source *source;
    const char *provider; /* NULL ends the list */
    const char *json;
    size_t len, count;
};
extern const struct catalogue_part catalogue_built_in[];
