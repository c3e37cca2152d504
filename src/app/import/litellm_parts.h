/* litellm_parts.h: what the files of that import share. Private to them. One thread.
 * Text is in `memory`. Text that is `spelled` is as pacer's file has it, with ${NAME} and $${.
 * A lack of memory leaves holes, and shows in memory_lacked. */
#pragma once
#include <jansson.h>

#include "app/import/setting.h"
#include "core/config/config.h"
#include "core/config/endpoint.h"

enum { DEPLOYMENTS_MAX = 4000, UPSTREAMS_MAX = 256 };
enum { BY_WEIGHT, BY_REQUESTS, BY_TOKENS, SHARE_KINDS };

/* One entry of model_list. */
struct deployment {
    struct setting *entry, *params, *info, *credential;
    const char *group;
    const struct endpoint *endpoint; /* NULL for a provider that pacer does not know */
    const char *prefix, *label;      /* its provider; and a name for its upstream */
    const char *name;                /* at the provider, spelled */
    const char *provider;            /* whose prices apply, or NULL */
    json_t *upstream, *accounts;     /* the keys for all its replicas; and a map for each */
    json_t *model;
    double shares[SHARE_KINDS], weight, order;
    int64_t timeout_ms, stream_timeout_ms, retries; /* each may be NONE */
    const char *upstream_id, *id;                   /* once they are in the file */
    struct deployment *next;                        /* of its group, by order */
};

struct group {
    const char *name;
    struct deployment *first;
    struct group *next;
};

struct import {
    struct arena memory;
    struct buf sources;                                /* the text of all files */
    struct setting *root, *router, *library, *general; /* the last three may be NULL */
    struct catalogue catalogue;
    struct group *groups, **end_of_groups;
    size_t deployment_count;
    bool limits_spend;
    json_t *upstreams, *models, *workflows;
    json_t *variables; /* by name: where its value stands, or "" */
    json_t *secrets;   /* the name of each one's variable */
    json_t *kept;      /* holds the deployments' JSON */
};

/* litellm_values.c. Those that take a setting accept NULL, remark on one that they cannot read,
 * and then give NULL, NAN or NONE. */
const char *import_format(struct import *im, const char *format, ...) PRINTF_LIKE(2, 3);
/* Takes the reference, and holds it to the end. */
json_t *import_keep(struct import *im, json_t *value);
/* The variable that the setting refers to, or NULL. */
const char *value_variable(struct import *im, struct setting *setting);
/* Its text, or its variable's value as it is now. */
const char *value_now(struct import *im, struct setting *setting);
/* The one of that name in environment_variables, or NULL. */
struct setting *variable_in_file(struct import *im, const char *name);
/* Whether the environment has it, or the file's environment_variables. */
bool variable_is_given(struct import *im, const char *name);
const char *spell_variable(struct import *im, const char *name);
const char *spell_text(struct import *im, const char *text);
/* `refine` judges text that is not a variable. */
const char *spell_value(struct import *im, struct setting *setting,
                        bool (*refine)(struct buf *text, struct error *error));
/* Always as a variable. A new one is named after `label` and `what`. */
const char *spell_secret(struct import *im, struct setting *setting, const char *label,
                         const char *what);
double value_number(struct import *im, struct setting *setting);
int64_t value_seconds_as_ms(struct import *im, struct setting *setting);
/* A whole number from 1 to `most`, or a variable. */
json_t *value_count(struct import *im, struct setting *setting, double most);
bool value_is_on(struct setting *setting);
/* Each does nothing with NULL. */
void put_text(json_t *map, const char *key, const char *spelled);
void put_new(json_t *map, const char *key, json_t *value);
/* One of router_settings, or else of litellm_settings. */
struct setting *router_setting(struct import *im, const char *key);
/* One of a deployment's parameters, wherever it is given. */
struct setting *deployment_param(struct import *im, const struct deployment *d, const char *key);
#define PARAM(key) deployment_param(im, d, (key))

/* litellm_deployment.c: adds each entry of model_list to its group, or remarks on why not. */
void deployments_read(struct import *im);
/* Puts the deployment's model in the file as `id`, and its upstream too. */
void deployment_place(struct import *im, struct deployment *d, const char *id);

/* litellm_upstream.c: sets `label`, `provider`, `upstream` and `accounts`. */
void upstream_read(struct import *im, struct deployment *d);
void upstream_place(struct import *im, struct deployment *d);
/* Never NULL: an unknown provider counts as an OpenAI-compatible server that may need no key. */
const struct endpoint *deployment_endpoint(const struct deployment *d);

/* litellm_credential.c: adds to `account`, and any headers to the deployment's `upstream`. */
void credential_read(struct import *im, const struct deployment *d, json_t *account);

/* litellm_groups.c */
bool group_name_is_valid(const char *name);
void group_add(struct import *im, struct deployment *d);
/* Weighs the deployments, and puts them in the file. */
void groups_place(struct import *im);
struct group *group_named(struct import *im, const char *name);
/* The same; or else one that is made for it from a wildcard. */
struct group *group_serving(struct import *im, const char *name);

/* litellm_workflows.c: a workflow for each group and alias. */
void workflows_place(struct import *im);

/* litellm_reasons.c */
const char *reason_for(const struct setting *setting);
