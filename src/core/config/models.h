/* models.h: joins what the file says of a model to what the catalogue knows. Typed values win.
 * Pure functions. */
#pragma once
#include "core/config/config.h"

/* Fills in what the model lacks, for its name at its upstream. `model` may be a copy of
 * `unlisted_model`. */
void model_describe(const struct config *config, struct model *model, struct span name);
/* The price of a call to `model` that, by the reply's word, `served` answered. */
struct price model_served_price(const struct config *config, const struct model *model,
                                struct span served);
/* The price of a second model that the upstream ran within that call. */
struct price model_other_price(const struct config *config, const struct model *model,
                               struct span other);
/* The API in which to send a client's call to this model: its own, where that is served. */
enum api model_api_for(const struct model *model, enum api client);
/* Whether that API is served, so that such calls can reach the model. */
bool model_serves(const struct model *model, enum api client);
/* Whether its routes or its names say that it writes nothing. */
bool model_embeds(const struct model *model);
