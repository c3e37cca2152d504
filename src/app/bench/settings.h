/* settings.h: the one table of a group's settings, which drives the flags, the keys of a scenario
 * file and the conditions of a saved result. One thread at a time. */
#pragma once
#include <jansson.h>

#include "app/bench/plan.h"

enum setting_type {
    SETTING_NAME,
    SETTING_FILE,
    SETTING_JSON,
    SETTING_SWITCH,
    SETTING_CHOICE, /* among the words of `value_name` */
    SETTING_COUNT,
    SETTING_NUMBER,
    SETTING_NUMBER_OR_INF,
    SETTING_DURATION,
    SETTING_WARMUP,
    /* Each value of these adds to those before it. */
    SETTING_HEADERS,
    SETTING_GOODPUT,
    SETTING_PRICE,
};

struct setting {
    const char *key, *flag;
    enum setting_type type;
    size_t offset;
    const char *value_name, *help;
    int64_t min, max;
};

enum { SETTING_ROWS = 35 };
extern const struct setting settings[SETTING_ROWS];

static inline bool setting_adds_up(const struct setting *setting) {
    return setting->type >= SETTING_HEADERS;
}

/* Keeps a copy of the text in `memory`. The error never repeats the text, which may be secret. */
MUST_USE bool setting_apply(const struct setting *setting, struct bench_group *group,
                            struct span text, struct arena *memory, struct error *error);
/* Forgets an inherited budget or price, which a new one replaces whole. */
void setting_start_over(const struct setting *setting, struct bench_group *group);
/* The settings that are set, without anything that could be a credential or a prompt. */
json_t *settings_describe(const struct bench_group *group);
