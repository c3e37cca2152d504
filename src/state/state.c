#include "state/state.h"

#include <stdlib.h>

static struct upstream_load *load_for(const struct upstream *upstream,
                                      const struct state *previous) {
    struct upstream_load *load = NULL;
    for (size_t i = 0; previous && i < previous->config->upstream_count; i++)
        if (strcmp(previous->config->upstreams[i].name, upstream->name) == 0)
            load = previous->upstreams[i];
    if (load || (load = calloc(1, sizeof *load)))
        load->references++;
    return load;
}

struct state *state_new(const struct config *config, const struct state *previous) {
    struct state *state = calloc(1, sizeof *state);
    if (!state)
        return NULL;
    state->references = 1;
    state->config = config_hold(config);
    bool whole = (state->upstreams = calloc(config->upstream_count, sizeof(void *))) != NULL;
    for (size_t i = 0; whole && i < config->upstream_count; i++)
        whole = (state->upstreams[i] = load_for(&config->upstreams[i], previous)) != NULL;
    if (whole)
        return state;
    state_release(state);
    return NULL;
}

struct state *state_hold(struct state *state) {
    atomic_fetch_add_explicit(&state->references, 1, memory_order_relaxed);
    return state;
}

void state_release(struct state *state) {
    if (!state || --state->references)
        return;
    for (size_t i = 0; state->upstreams && i < state->config->upstream_count; i++)
        if (state->upstreams[i] && --state->upstreams[i]->references == 0)
            free(state->upstreams[i]);
    free(state->upstreams);
    config_release(state->config);
    free(state);
}
