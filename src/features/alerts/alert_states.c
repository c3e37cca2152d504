#include "features/alerts/alert_states.h"

#include <math.h>
#include <stdlib.h>

#include "lib/json/values.h"

static double number_of(const json_t *value) {
    return json_is_number(value) ? json_number_value(value) : NAN;
}

static bool decode_case(struct alert_case *one, const json_t *stored) {
    const char *labels = json_string_value(json_object_get(stored, "labels"));
    int phase = span_index(span_of(json_string_value(json_object_get(stored, "state"))),
                           alert_phase_names, ALERT_PHASE_COUNT);
    int sign = span_index(span_of(json_string_value(json_object_get(stored, "sign"))),
                          alert_sign_names, ALERT_SIGN_COUNT);
    if (!labels || phase == NONE || sign == NONE)
        return false;
    *one = (struct alert_case){
        .labels = strdup(labels),
        .state = {(enum alert_phase)phase, json_integer_value(json_object_get(stored, "since_us")),
                  json_integer_value(json_object_get(stored, "began_us")),
                  json_integer_value(json_object_get(stored, "quiet_since_us"))},
        .sample = {number_of(json_object_get(stored, "value")),
                   number_of(json_object_get(stored, "calls")),
                   number_of(json_object_get(stored, "baseline"))},
        .verdict = {(enum alert_sign)sign, number_of(json_object_get(stored, "threshold"))}};
    return one->labels != NULL;
}

bool alert_cases_decode(struct alert_cases *cases, struct span text) {
    cases->count = cases->left_out = 0;
    json_t *list = text.len ? json_loadb(text.at, text.len, 0, NULL) : json_array();
    bool good = json_is_array(list);
    for (size_t i = 0; good && i < MIN(json_array_size(list), (size_t)ALERT_CASES_MAX); i++) {
        good = decode_case(&cases->all[i], json_array_get(list, i));
        cases->count += good;
    }
    json_decref(list);
    return good;
}

char *alert_cases_encode(const struct alert_cases *cases) {
    json_t *list = json_array();
    bool good = true;
    for (const struct alert_case *one = cases->all; good && one < cases->all + cases->count; one++)
        good = json_array_append_new(
                   list, json_pack("{ss ss ss sI sI sI so so so so}", "labels", one->labels,
                                   "state", alert_phase_names[one->state.phase], "sign",
                                   alert_sign_names[one->verdict.sign], "since_us",
                                   (json_int_t)one->state.since_us, "began_us",
                                   (json_int_t)one->state.began_us, "quiet_since_us",
                                   (json_int_t)one->state.quiet_since_us, "value",
                                   json_real_or_null(one->sample.value), "threshold",
                                   json_real_or_null(one->verdict.threshold), "baseline",
                                   json_real_or_null(one->sample.baseline), "calls",
                                   json_real_or_null(one->sample.calls))) == 0;
    char *text = good ? json_dumps(list, JSON_COMPACT) : NULL;
    json_decref(list);
    return text;
}

void alert_cases_free(struct alert_cases *cases) {
    for (size_t i = 0; i < cases->count; i++)
        free(cases->all[i].labels);
    cases->count = 0;
}

static struct alert_sample sample_of(const struct alert *alert, const struct alert_figures *figures,
                                     const char *labels) {
    const json_t *now = json_object_get(figures->window, labels);
    const json_t *before = json_object_get(figures->baseline, labels);
    bool has_baseline = number_of(json_array_get(before, 1)) >= (double)MAX(alert->min_calls, 1);
    return (struct alert_sample){
        .value = now ? number_of(json_array_get(now, 0)) : figures->of_nothing,
        .calls = now ? number_of(json_array_get(now, 1)) : 0,
        .baseline = has_baseline ? number_of(json_array_get(before, 0)) : NAN};
}

/* A case with labels other than the alert's is left from before a change to `by`. */
static bool is_current(const struct alert *alert, const char *labels) {
    json_t *object = json_loads(labels, 0, NULL);
    void *member = json_object_iter(object);
    bool same = json_object_size(object) == alert->by.count;
    for (size_t i = 0; same && i < alert->by.count; i++) {
        same = strcmp(json_object_iter_key(member), alert->by.names[i]) == 0;
        member = json_object_iter_next(object, member);
    }
    json_decref(object);
    return same;
}

static void weigh(struct alert_case *one, const struct alert *alert,
                  const struct alert_figures *figures) {
    one->sample = sample_of(alert, figures, one->labels);
    if (!json_object_get(figures->window, one->labels) && !is_current(alert, one->labels))
        one->sample.value = NAN;
    one->verdict = alert_weigh(alert, &one->sample);
}

/* A free place, or for a group past its threshold that of a calm one. */
static struct alert_case *place_for(struct alert_cases *cases, bool is_crossed) {
    if (cases->count < ALERT_CASES_MAX)
        return &cases->all[cases->count++];
    for (struct alert_case *one = cases->all; is_crossed && one < cases->all + cases->count;
         one++) {
        if (one->verdict.sign < ALERT_ABOVE && one->state.phase != ALERT_FIRING) {
            free(one->labels);
            return one;
        }
    }
    cases->left_out += is_crossed;
    return NULL;
}

static bool is_listed(const struct alert_cases *cases, const char *labels) {
    for (size_t i = 0; i < cases->count; i++)
        if (strcmp(cases->all[i].labels, labels) == 0)
            return true;
    return false;
}

static bool add_newcomers(struct alert_cases *cases, const struct alert *alert,
                          const struct alert_figures *figures) {
    for (void *member = json_object_iter(figures->window); member;
         member = json_object_iter_next(figures->window, member)) {
        if (is_listed(cases, json_object_iter_key(member)))
            continue;
        struct alert_case one = {.labels = strdup(json_object_iter_key(member))};
        if (!one.labels)
            return false;
        weigh(&one, alert, figures);
        struct alert_case *place = place_for(cases, one.verdict.sign >= ALERT_ABOVE);
        if (place)
            *place = one;
        else
            free(one.labels);
    }
    return true;
}

bool alert_cases_step(struct alert_cases *cases, const struct alert *alert,
                      const struct alert_figures *figures, int64_t last_us, int64_t now_us) {
    for (size_t i = 0; i < cases->count; i++)
        weigh(&cases->all[i], alert, figures);
    if (!add_newcomers(cases, alert, figures))
        return false;
    size_t kept = 0;
    for (size_t i = 0; i < cases->count; i++) {
        struct alert_case *one = &cases->all[i];
        one->news = alert_step(&one->state, alert, one->verdict.sign, last_us, now_us);
        if (one->state.phase != ALERT_OK || json_object_get(figures->window, one->labels))
            cases->all[kept++] = *one;
        else
            free(one->labels);
    }
    cases->count = kept;
    return true;
}

static json_t *names_json(const struct name_list *list) {
    json_t *names = json_array();
    for (size_t i = 0; i < list->count; i++) {
        if (json_array_append_new(names, json_string(list->names[i])) != 0) {
            json_decref(names);
            return NULL;
        }
    }
    return names;
}

json_t *alert_case_json(const struct alert *alert, const struct alert_case *one,
                        const char *state) {
    struct alert_case blank = {.labels = (char[]){"{}"}, .sample = {NAN, 0, NAN}};
    blank.verdict = alert_weigh(alert, &blank.sample);
    one = one ? one : &blank;
    bool watches_below =
        one->verdict.sign == ALERT_BELOW || (isnan(alert->above) && isnan(alert->above_baseline));
    bool has_begun = one->state.phase != ALERT_OK;
    return json_pack(
        "{ss ss ss so so so ss so so sI sf so so so}", "name", alert->name, "metric", alert->metric,
        "state", state ? state : alert_phase_names[one->state.phase], "labels",
        json_loads(one->labels, 0, NULL), "value", json_real_or_null(one->sample.value),
        "threshold", json_real_or_null(one->verdict.threshold), "direction",
        watches_below ? "below" : "above", "baseline", json_real_or_null(one->sample.baseline),
        "since", one->state.since_us ? json_time(one->state.since_us) : json_null(), "calls",
        (json_int_t)fmax(one->sample.calls, 0), "window_s", (double)alert->window_ms / 1000,
        "began", has_begun ? json_time(one->state.began_us) : json_null(), "workflows",
        names_json(&alert->workflows), "tiers", names_json(&alert->tiers));
}
