/* history.h: all that is learned from a period before it is replayed: the configurations that were
 * in force, the workflows, and the upstreams and their models. Its size does not grow with the
 * period. On the connection's thread. Owns all that it points to, but for the database. */
#pragma once
#include <jansson.h>

#include "core/config/wildcard.h"
#include "core/trace/request_id.h"
#include "features/whatif/clients.h"
#include "features/whatif/lengths.h"
#include "features/whatif/sample.h"
#include "features/whatif/site.h"

enum { EPOCHS_MAX = 64, SOURCES_MAX = 256, FEATURES_MAX = 1024 };

/* The time in which one configuration was in force. */
struct epoch {
    int64_t since_us;
    json_t *outline;
    struct config *config;
    struct source **sources; /* by model.index, once each has been looked up */
    bool has_calls;
};

/* One workflow, by the name in its traces. */
struct feature {
    struct map_node node; /* its key is that name */
    size_t index;
    struct whatif_sample actual;
    struct lengths lengths;
    bool was_packed, has_tenants_loop;
    bool met_run_limit, lacks_run; /* some call did */
};

struct history {
    struct database *db;
    const atomic_bool *cancel;       /* or NULL */
    struct period period;            /* from the first call to the last */
    struct epoch epochs[EPOCHS_MAX]; /* the newest first */
    size_t epoch_count;
    bool is_shortened;    /* no configuration is known for the start of what was asked for */
    struct error unknown; /* why, if one could not be loaded */
    int64_t calls;
    /* The ids of earlier calls that were still open when the period began, the oldest first. */
    int64_t *backlog;
    size_t backlog_count;
    struct key_index *tenants; /* their stored settings, as they are now */

    struct feature *features[FEATURES_MAX];
    struct source *sources[SOURCES_MAX];
    struct site *sites[SITES_MAX];
    size_t feature_count, source_count, site_count;
    struct map callers_by_key, features_by_name, sources_by_key, sites_by_name;
    bool has_looked_elsewhere;
    struct arena memory;
};

/* Failures are left in the database. It must not move. Free it either way. */
void history_learn(struct history *history, struct database *db, const struct whatif_query *query);
/* Once, for models that the period shows too little of, it reads the newest traces outside it.
 * False if that taught nothing. */
bool history_look_elsewhere(struct history *history);
void history_close(struct history *history);

static inline bool history_is_cancelled(const struct history *history) {
    return history->cancel && atomic_load_explicit(history->cancel, memory_order_relaxed);
}

/* NULL if none is known. */
struct epoch *history_epoch(struct history *history, int64_t unix_us);
/* NULL for a trace that names none. */
struct feature *history_feature(const struct history *history, struct span workflow);
/* `name` counts for a model that is not listed. NULL if no trace shows it. */
struct source *history_source(const struct history *history, const struct config *config,
                              const struct model *model, struct span name);
/* The same, and quicker, for a model of that epoch. */
struct source *history_source_then(const struct history *history, const struct epoch *epoch,
                                   const struct model *model, struct span name);
/* The one that the tenant's calls are part of, which may be the whole workflow's; or NULL. */
const struct caller_record *history_closed_loop(const struct history *history,
                                                const struct feature *feature, struct span tenant);
/* The model that a trace gives that name; or NULL. */
const struct model *history_model(const struct config *config, struct span name);

/* False for one that stands for the names that callers give. */
static inline bool history_is_listed(const struct model *model) {
    return model->name && !wildcard_is(span_of(model->name));
}

/* Nanoseconds of virtual time. A call may start in the app a day before it arrives. */
static inline int64_t history_time(const struct history *history, int64_t unix_us) {
    return (unix_us - history->period.from_us + 2 * US_PER_DAY) * NS_PER_US;
}

static inline int64_t history_unix_us(const struct history *history, int64_t time) {
    return time / NS_PER_US - 2 * US_PER_DAY + history->period.from_us;
}

static inline int64_t history_start_time(const struct history *history, const struct trace *trace) {
    return history_time(history, request_id_unix_us(trace->id)) -
           MIN(MAX(trace->stage_us[STAGE_APP], 0), US_PER_DAY) * NS_PER_US;
}

/* In period.c. Sets the epochs, the period's start and its backlog. */
void history_find_period(struct history *history, const struct whatif_query *query);
