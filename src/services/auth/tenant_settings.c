#include "services/auth/tenant_settings.h"

#include <math.h>

#include "lib/base/text.h"
#include "lib/json/values.h"

#define UNLIMITED "unlimited"
#define PER_USER "per_user"

struct limit_row {
    const char *name;
    size_t offset; /* in struct tier */
    bool is_per_user, is_count;
    double least, most;
};

#define ROW(name, part, is_per_user, ...)                                                          \
    { #name, offsetof(struct tier, part) + offsetof(struct quota, name), is_per_user, __VA_ARGS__ }
#define ROWS(...)                                                                                  \
    ROW(requests_per_minute, __VA_ARGS__, true, 1, 1e12),                                          \
        ROW(tokens_per_minute, __VA_ARGS__, true, 1, 1e12),                                        \
        ROW(max_concurrency, __VA_ARGS__, true, 1, 1e9),                                           \
        ROW(usd_per_day, __VA_ARGS__, false, 0, 1e9),                                              \
        ROW(usd_per_month, __VA_ARGS__, false, 0, 1e9)

static const struct limit_row rows[] = {
    {"weight", offsetof(struct tier, weight), false, false, 0.001, 1e6},
    ROWS(per_tenant, false),
    ROWS(per_user, true)};
static const struct limit_row *const weight = &rows[0];

static bool is_valid(const struct limit_row *row, const json_t *value) {
    double number = json_number_value(value);
    if (!json_is_number(value))
        return row != weight && span_is(span_of(json_string_value(value)), UNLIMITED);
    return number >= row->least && number <= row->most &&
           (!row->is_count || number == floor(number));
}

static bool check_limit(const char *name, const json_t *value, bool is_per_user,
                        struct error *error) {
    static const char *const others[] = {"tier", "suspended", PER_USER};
    const char *prefix = is_per_user ? PER_USER "." : "";
    struct spelling spelling = {.word = span_of(name)};
    for (const struct limit_row *row = rows; row < rows + COUNT(rows); row++) {
        if (row->is_per_user != is_per_user)
            continue;
        if (strcmp(row->name, name) == 0)
            return json_is_null(value) || is_valid(row, value) ||
                   FAIL(error, "%s%s must be a %snumber from %g to %.0f, %sor null for the tier's",
                        prefix, name, row->is_count ? "whole " : "", row->least, row->most,
                        row == weight ? "" : "\"" UNLIMITED "\", ");
        spelling_offer(&spelling, row->name);
    }
    for (size_t i = 0; !is_per_user && i < COUNT(others); i++)
        spelling_offer(&spelling, others[i]);
    return FAIL(error, "%s%.*s is no setting of a tenant. %s%s", prefix,
                SPAN_ARG(text_clip(spelling.word, 80)),
                spelling.best ? "The nearest is " : "It takes tier, suspended, and a tier's keys",
                spelling.best ? spelling.best : "");
}

const struct tier *tier_named(const struct config *config, const char *name) {
    const struct tier *tier = config_tier(config, span_of(name));
    return tier != config->default_tier || strcmp(name, tier->name) == 0 ? tier : NULL;
}

static bool check_tier(const json_t *value, const struct config *config, struct error *error) {
    const char *name = json_string_value(value);
    if (json_is_null(value) || (name && tier_named(config, name)))
        return true;
    error_format(error, "tier must be null, or one that the file defines:");
    for (size_t i = 0; i < config->tier_count; i++)
        error_format(error, "%s%s \"%s\"", error->message, i ? "," : "", config->tiers[i].name);
    return false;
}

static bool set_member(json_t *object, const char *name, json_t *value, struct error *error) {
    if (!json_is_null(value))
        return json_object_set(object, name, value) == 0 || FAIL(error, "out of memory");
    json_object_del(object, name);
    return true;
}

static bool merge_per_user(json_t *settings, json_t *change, struct error *error) {
    if (json_is_null(change))
        return set_member(settings, PER_USER, change, error);
    if (!json_is_object(change))
        return FAIL(error, PER_USER " must be an object of limits, or null");
    if (!json_object_get(settings, PER_USER))
        json_object_set_new(settings, PER_USER, json_object());
    json_t *limits = json_object_get(settings, PER_USER), *value;
    const char *name;
    json_object_foreach(change, name, value) {
        if (!check_limit(name, value, true, error) || !set_member(limits, name, value, error))
            return false;
    }
    return json_object_size(limits) || set_member(settings, PER_USER, json_null(), error);
}

static bool merge_limit(json_t *settings, const char *name, json_t *value, struct error *error) {
    if (strcmp(name, PER_USER) == 0)
        return merge_per_user(settings, value, error);
    return check_limit(name, value, false, error) && set_member(settings, name, value, error);
}

/* An answer shows the limits under this member, so a request may have them there too. */
static bool merge_limits(json_t *settings, json_t *change, struct error *error) {
    if (!json_is_object(change))
        return FAIL(error, "limits must be an object, such as {\"usd_per_month\": 50}");
    const char *name;
    json_t *value;
    json_object_foreach(change, name, value) {
        if (!merge_limit(settings, name, value, error))
            return false;
    }
    return true;
}

static bool merge_member(json_t *settings, const char *name, json_t *value,
                         const struct config *config, struct error *error) {
    if (strcmp(name, "tier") == 0)
        return check_tier(value, config, error) && set_member(settings, name, value, error);
    if (strcmp(name, "suspended") == 0)
        return json_is_boolean(value) || json_is_null(value)
                   ? set_member(settings, name, value, error)
                   : FAIL(error, "suspended must be true or false");
    return strcmp(name, "limits") == 0 ? merge_limits(settings, value, error)
                                       : merge_limit(settings, name, value, error);
}

bool tenant_settings_merge(json_t *settings, json_t *change, const struct config *config,
                           struct error *error) {
    const char *name;
    json_t *value;
    json_object_foreach(change, name, value) {
        if (!merge_member(settings, name, value, config, error))
            return false;
    }
    return true;
}

struct tenant_settings tenant_settings_read(const json_t *settings) {
    struct tenant_settings read = {.tier = json_string_value(json_object_get(settings, "tier")),
                                   .is_suspended =
                                       json_is_true(json_object_get(settings, "suspended"))};
    for (const struct limit_row *row = rows; row < rows + COUNT(rows); row++) {
        const json_t *value = json_object_get(
            row->is_per_user ? json_object_get(settings, PER_USER) : settings, row->name);
        if (!is_valid(row, value))
            continue;
        read.overridden |= 1U << (row - rows);
        void *member = (char *)&read.limits + row->offset;
        if (row->is_count)
            *(int64_t *)member = json_is_number(value) ? (int64_t)json_number_value(value) : NONE;
        else
            *(double *)member = json_is_number(value) ? json_number_value(value) : NAN;
    }
    return read;
}

void tenant_settings_adjust(const struct tenant_settings *settings, const struct config *config,
                            bool keeps_tier, struct tenant_plan *plan) {
    bool has_own_tier = settings->tier && !keeps_tier;
    const struct tier *tier = has_own_tier ? tier_named(config, settings->tier) : NULL;
    if (tier)
        plan->tier = *tier;
    plan->is_listed = true;
    plan->is_suspended = settings->is_suspended || (has_own_tier && !tier);
    _Static_assert(sizeof(double) == sizeof(int64_t), "either kind is copied alike");
    for (unsigned bits = settings->overridden; bits; bits &= bits - 1) {
        size_t offset = rows[__builtin_ctz(bits)].offset;
        memcpy((char *)&plan->tier + offset, (const char *)&settings->limits + offset,
               sizeof(double));
    }
}

static json_t *describe_limit(const struct limit_row *row, const struct tier *tier) {
    const void *member = (const char *)tier + row->offset;
    return row->is_count ? json_integer_or_null(*(const int64_t *)member)
                         : json_real_or_null(*(const double *)member);
}

json_t *tenant_settings_describe(const struct tier *tier) {
    json_t *limits = json_object(), *per_user = json_object();
    for (const struct limit_row *row = rows; row < rows + COUNT(rows); row++)
        json_object_set_new(row->is_per_user ? per_user : limits, row->name,
                            describe_limit(row, tier));
    json_object_set_new(limits, PER_USER, per_user);
    return limits;
}
