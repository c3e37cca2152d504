/* sections.h: what the files that hold rows of the table of keys (keys.h) share. Private to
 * config/. On the loading thread. What they make belongs to the configuration, even after a
 * failure. */
#pragma once
#include "core/config/config.h"
#include "core/config/reader.h"

#define FIELD(type, field)                                                                         \
    offsetof(struct type, field), sizeof(__typeof__(((struct type *)0)->field))
#define FIELDS(type, pointer, count)                                                               \
    offsetof(struct type, pointer),                                                                \
        offsetof(struct type, count) + sizeof(size_t) - offsetof(struct type, pointer)
#define CHOICES(names) .choices = (names), .choice_count = COUNT(names)
#define KEYS(rows) .keys = (rows), .key_count = COUNT(rows)
#define RANGE(least, most) .min = (int64_t)(least), .max = (int64_t)(most)

#define DAY_MS INT64_C(86400000)
#define MILLISECONDS RANGE(1, 7 * DAY_MS)
#define TOKENS RANGE(1, 1000000000)
#define PER_MINUTE RANGE(1, 1000000000000)
#define DOLLARS RANGE(0, 1000000)

#define STARTS_NAMED(type)                                                                         \
    (offsetof(struct type, name) == offsetof(struct named, name) &&                                \
     offsetof(struct type, index) == offsetof(struct named, index))

/* callers.c: who may call, and how much. */
extern const struct section access_key_section, tenant_section, tier_section, spend_section;
key_reader read_access_keys;
/* Whether the file defines any of them. */
bool tiers_are_named(const struct tier *tiers, size_t count);
MUST_USE bool finish_callers(struct reader *reader, const struct node *map, struct config *config);

/* cluster.c, long_work.c and watching.c. */
extern const struct section cluster_section, run_section, job_section, approval_section;
extern const struct section alert_section, spend_alert_section, export_section;
key_reader read_alerts, read_spend_alerts;

/* workflow_keys.c */
extern const struct section workflow_section, conditions_section;

/* experiment.c. The first takes the workflow's node, once the rest of that has been read. */
extern const struct section experiment_section;
key_reader read_experiment;
MUST_USE bool finish_experiment(struct reader *reader, const struct node *map,
                                struct workflow *workflow);

/* custom.c: budget keys that have a form of their own. */
key_reader read_messages, read_accept, read_schema;
/* weights.c */
key_reader read_weights;
/* Refuses a weight for a model that the workflow does not list. */
MUST_USE bool check_weights(struct reader *reader, const struct node *map,
                            const struct workflow *workflow);
/* as_json.c. Numbers keep their spelling, and what is quoted stays text. */
MUST_USE bool add_as_json(struct reader *reader, const struct node *node, struct buf *out);

/* upstream_keys.c and upstream.c */
extern const struct section upstream_section;
key_reader read_replicas;
section_finisher finish_upstream;
/* For the `routes` of an upstream or a model. */
MUST_USE bool check_routes(struct reader *reader, const struct node *map, enum kind kind,
                           unsigned apis);

/* credential.c. Whether `map`, of an upstream or a replica, says how to authenticate. */
bool credential_is_in(const struct node *map);
/* Chooses the source from the keys of `map`, or else from the cloud's usual environment variables,
 * and checks its files. That may tell the project. */
MUST_USE bool finish_credential(struct reader *reader, const struct node *map,
                                const struct upstream *upstream, struct replica_settings *replica);
/* Fills `*field`, unless it is set, from that variable if it is. */
MUST_USE bool read_variable(struct reader *reader, const struct node *map, const char *name,
                            refiner *refine, const char **field);

/* finish.c */
/* Of a URL that a refiner has passed. */
struct url checked_url(const char *text);
/* Refuses a model, unless it is NULL, that pacer cannot ask in chat. */
MUST_USE bool check_converses(struct reader *reader, const struct node *map, const char *key,
                              const struct model *model, const char *task);
section_finisher finish_webhook, finish_context, finish_similar, finish_classify;
section_finisher finish_workflow, finish_config;

/* models.c */
section_finisher finish_model;
/* Sets the provider and price zone of an upstream whose kind is known. `host` is in lower case. */
void finish_provider(struct upstream *upstream, struct span host);
/* Indexes the models by their names at their upstreams, and adds `unlisted_model`. */
MUST_USE bool finish_models(struct reader *reader, const struct node *map, struct config *config);

/* rule_list.c */
key_reader read_rules, read_overrides;
section_finisher finish_conditions;
/* Checks the rules against the rest of their workflow, whose node is `map`. */
MUST_USE bool check_rules(struct reader *reader, const struct node *map,
                          const struct workflow *workflow);
/* For an error about one rule of the workflow `map`: adds it to the path, and returns its node. */
const struct node *reader_enter_rule(struct reader *reader, const struct node *map,
                                     const struct workflow *workflow, size_t index);
/* The first that is no tier, or NULL. Until the file defines tiers, callers may give any name. */
const char *unknown_tier(const struct reader *reader, const struct name_list *list);

/* priced.c: refuses a limit on cost that could meet a model with no price. `map` is the workflow's
 * node. Upstreams and models must have been read. */
MUST_USE bool check_priced(struct reader *reader, const struct node *map,
                           const struct workflow *workflow);
/* The same for an experiment's max_usd. `map` is the experiment's node. */
MUST_USE bool check_experiment_priced(struct reader *reader, const struct node *map,
                                      const struct workflow *workflow);
/* The same for limits on spend. Calls under one are refused any other model that has no price. */
bool check_spend_priced(struct reader *reader, const struct node *map, const struct config *config);

/* fingerprint.c: adds the keys of `map` that can change an answer to `*sum`. */
MUST_USE bool fingerprint_keys(struct reader *reader, const struct node *map, uint64_t *sum);
/* One for each row of budget_section, in the reader's memory. */
MUST_USE bool fingerprint_budget(struct reader *reader, const struct node *map,
                                 const uint64_t **rows);
