/* provider.h: the companies that host models, by their hosts and their names. Constant data. */
#pragma once
#include "lib/base/text.h"

/* By a host in lower case; NULL if it is none that pacer knows. */
const char *provider_of_host(struct span host);
/* Who makes the models whose names start like this one, or NULL. */
const char *provider_of_model(struct span name);
/* pacer's name for a provider that the catalogue, or a person, spells another way; else `name`. */
struct span provider_usual_name(struct span name);
/* Whether pacer knows the name, even if the catalogue has no prices under it. */
bool provider_is_known(struct span name);
/* Whether the name stands for a server that people run themselves. */
bool provider_is_self_hosted(struct span name);
void provider_offer_spellings(struct spelling *spelling);
