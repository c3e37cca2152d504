#include "app/sim/fault.h"

#include "lib/base/text.h"
#include "lib/base/units.h"

enum { DAY_MS = 24 * 3600 * 1000 };

static const struct preset {
    const char *name;
    struct sim_fault fault;
    int64_t every_ms;
} presets[] = {
    {"none", {SIM_HEALTHY, 0, NONE, NONE, NONE, 0}, NONE},
    {"slow_start", {SIM_SLOW_START, 0, 10000, NONE, NONE, 0}, NONE},
    {"buffer", {SIM_BUFFER, 0, NONE, INT32_MAX, NONE, 0}, NONE},
    {"stall", {SIM_STALL, 0, 600000, 3, NONE, 0}, NONE},
    {"crawl", {SIM_CRAWL, 0, 500, 3, NONE, 0}, NONE},
    {"cut", {SIM_CUT, 0, NONE, 3, NONE, 0}, NONE},
    {"unfinished", {SIM_UNFINISHED, 0, NONE, 3, NONE, 0}, NONE},
    {"malformed", {SIM_MALFORMED, 0, NONE, 3, NONE, 0}, NONE},
    {"error", {SIM_ERROR, 0, NONE, 0, NONE, 0}, NONE},
    {"reset", {SIM_RESET, 0, 0, NONE, NONE, 0}, NONE},
    {"quota", {SIM_QUOTA, 429, 0, NONE, NONE, 0}, NONE},
    {"flap", {SIM_STATUS, 503, 0, NONE, NONE, 0}, 10000},
};

static bool set_kind(struct sim_fault_rule *rule, struct span name, struct error *error) {
    int64_t status;
    if (span_to_count(name, &status) && status >= 400 && status <= 599) {
        rule->fault = (struct sim_fault){SIM_STATUS, (int)status, 0, NONE, NONE, 0};
        return true;
    }
    for (size_t i = 0; i < COUNT(presets); i++) {
        if (span_is(name, presets[i].name)) {
            rule->fault = presets[i].fault;
            rule->every_ms = presets[i].every_ms;
            return true;
        }
    }
    return FAIL(
        error,
        "unknown fault \"%.*s\"; expected slow_start, stall, crawl, buffer, cut, "
        "unfinished, malformed, error, reset, quota, flap, none or a status from 400 to 599",
        SPAN_ARG(text_clip(name, 40)));
}

static bool set_duration(int64_t *ms, int64_t least, struct span value, struct error *error) {
    return (units_parse_duration(value, ms) && *ms >= least && *ms <= DAY_MS) ||
           FAIL(error, "expected a duration from %dms to 1d, such as 250ms or 10s", (int)least);
}

static bool set_key(struct sim_fault_rule *rule, struct span key, struct span value,
                    struct error *error) {
    struct sim_fault *fault = &rule->fault;
    if (span_is(key, "share"))
        return (units_parse_share(value, &rule->share) && rule->share <= 1) ||
               FAIL(error, "expected a share from 0%% to 100%%");
    if (span_is(key, "count"))
        return span_to_count(value, &rule->count) || FAIL(error, "expected a number of calls");
    if (span_is(key, "every"))
        return set_duration(&rule->every_ms, 1, value, error);
    if (span_is(key, "for"))
        return set_duration(&rule->for_ms, 1, value, error);
    if (span_is(key, "delay"))
        return set_duration(&fault->delay_ms, 0, value, error);
    if (span_is(key, "wait") && fault->wait_ms != NONE)
        return set_duration(&fault->wait_ms, 0, value, error);
    if (span_is(key, "retry_after") && fault->kind == SIM_STATUS)
        return set_duration(&fault->retry_after_ms, 0, value, error);
    if (span_is(key, "after") && fault->after != NONE)
        return span_to_count(value, &fault->after) || FAIL(error, "expected a number of tokens");
    if (span_is(key, "model")) {
        rule->for_one_model = true;
        rule->model_hash = span_hash(value);
        return value.len || FAIL(error, "expected a model's name");
    }
    return FAIL(error, "this fault takes %s%s%sshare, count, model, delay, every and for",
                fault->wait_ms != NONE ? "wait, " : "", fault->after != NONE ? "after, " : "",
                fault->kind == SIM_STATUS ? "retry_after, " : "");
}

static bool parse_rule(struct sim_fault_rule *rule, struct span text, struct error *error) {
    *rule = (struct sim_fault_rule){.share = 1, .count = NONE, .every_ms = NONE, .for_ms = NONE};
    if (!set_kind(rule, span_trim(span_cut(&text, ',')), error))
        return false;
    while (text.len) {
        struct span setting = span_trim(span_cut(&text, ',')), value = setting;
        struct span key = span_trim(span_cut(&value, '='));
        struct error why;
        if (!set_key(rule, key, span_trim(value), &why))
            return FAIL(error, "\"%.*s\": %s", SPAN_ARG(text_clip(setting, 60)), why.message);
    }
    if (rule->every_ms != NONE && rule->for_ms == NONE)
        rule->for_ms = (rule->every_ms + 1) / 2;
    return true;
}

bool sim_faults_parse(struct sim_faults *faults, struct span text, struct error *error) {
    while (text.len) {
        for (struct span line = span_cut(&text, '\n'); line.len;) {
            struct span rule = span_trim(span_cut(&line, ';'));
            if (rule.len == 0)
                continue;
            if (faults->count == SIM_FAULTS_MAX)
                return FAIL(error, "at most %d faults fit", SIM_FAULTS_MAX);
            if (!parse_rule(&faults->rules[faults->count], rule, error))
                return false;
            faults->count++;
        }
    }
    return true;
}

static bool is_on(const struct sim_fault_rule *rule, int64_t elapsed_ms) {
    if (rule->every_ms != NONE)
        elapsed_ms %= rule->every_ms;
    return rule->count != 0 && (rule->for_ms == NONE || elapsed_ms < rule->for_ms);
}

struct sim_fault sim_faults_draw(struct sim_faults *faults, struct span model, int64_t now,
                                 struct random *random) {
    for (size_t i = 0; i < faults->count; i++) {
        struct sim_fault_rule *rule = &faults->rules[i];
        if (!is_on(rule, (now - faults->set_at) / NS_PER_MS) ||
            (rule->for_one_model && rule->model_hash != span_hash(model)) ||
            random_unit(random) >= rule->share)
            continue;
        if (rule->count != NONE)
            rule->count--;
        return rule->fault;
    }
    return presets[0].fault;
}
