/* models.h: joins what the file says of a model to what the catalogue knows. Typed values win.
 * The `finish_` functions are for the loading thread; any thread may call the others. */
#pragma once
#include "core/config/config.h"
#include "core/config/reader.h"

/* Sets the provider and region of an upstream whose kind is known. `host` is in lower case. */
void finish_provider(struct upstream *upstream, struct span host);
/* Once the upstreams have been read, and before any model is. Later calls do nothing. */
MUST_USE bool finish_catalogue(struct reader *reader);
bool finish_model(struct reader *reader, const struct node *map, void *target);
/* Indexes the models by their names at their upstreams, and adds `unlisted_model`. */
MUST_USE bool finish_models(struct reader *reader, const struct node *map, struct config *config);

/* Fills in what the model lacks, for its name at its upstream. `model` may be a copy of
 * `unlisted_model`. */
void model_describe(const struct config *config, struct model *model, struct span name);
/* The price of a call to `model` that, by the reply's word, `served` answered. */
struct price model_served_price(const struct config *config, const struct model *model,
                                struct span served);
/* The price of a second model that the upstream ran within that call. */
struct price model_other_price(const struct config *config, const struct model *model,
                               struct span other);
