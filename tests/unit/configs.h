/* configs.h: a configuration from text, for tests of what uses one. */
#pragma once
#include "core/config/config.h"
#include "unit.h"

static inline struct config *config_from(const char *text) {
    struct error error;
    struct config *config =
        config_parse(span_of(text), &(struct config_flags){.workers = NONE}, &error);
    if (!config)
        fail_msg("%s", error.message);
    INVARIANT(config);
    return config;
}

/* One upstream, the models a and b, and a default workflow with these keys. */
#define WORKFLOW(keys)                                                                             \
    "upstreams: {u: {url: http://127.0.0.1:1}}\nmodels: {a: , b: }\nworkflows: {default: {" keys   \
    "}}\n"
