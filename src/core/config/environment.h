/* environment.h: the configuration of a gateway that has no file, from the providers' usual
 * variables. Any thread. */
#pragma once
#include "core/config/endpoint.h"
#include "core/config/tree.h"

struct variable {
    char name[48]; /* empty if it is not set */
    const char *value;
};

/* The first of a provider's variables that is set and not blank. */
struct variable environment_key(const struct endpoint *endpoint);
struct variable environment_url(const struct endpoint *endpoint);
/* Whether those are enough to call it. */
bool environment_has(const struct endpoint *endpoint);
bool environment_has_providers(void);

/* `root` with an upstream and a wildcard for each such provider, both named by its prefix.
 * A failure shows in `memory->failed`. */
struct node environment_tree(struct arena *memory, const struct node *root);

/* Those upstreams send a Via header that names this process, so that a loop can be seen. */
#define VIA_PREFIX "1.1 pacer-"
const char *environment_via(void);
