#include "features/diagnose/why_study.h"

#include <math.h>
#include <stdio.h>

#include "features/diagnose/yaml_name.h"
#include "lib/base/clock.h"
#include "lib/base/moment.h"

/* What matters: a share of the usual time or cost, a larger one of the wait for the first token, or
 * more failures. A standing cause has no change to its name, so it must be larger. */
#define TIME_SHARE 0.25
#define TTFT_SHARE 0.5
#define COST_SHARE 0.25
#define FAILURES 0.05
enum { LEAST_MS = 30, STANDING_FACTOR = 2 };
/* One failure weighs as much as this many usual calls' time. */
enum { FAILURE_WEIGHT = 3 };

struct shift study_waste(const struct study *study, int measure) {
    return study->comparison == WHY_STANDING ? cohort_shift_from_zero(&study->cohort, measure)
                                             : cohort_shift(&study->cohort, measure);
}

struct shift study_model(const struct study *study, int measure) {
    return study->comparison == WHY_STANDING ? cohort_shift(&study->cohort, measure)
                                             : cohort_shift_by_model(&study->cohort, measure);
}

double shift_excess(struct shift shift) {
    return shift.rose ? shift.change * shift.coverage : 0;
}

static bool study_matters(const struct study *study, struct effect effect) {
    double factor = study->comparison == WHY_STANDING ? STANDING_FACTOR : 1;
    double ms = effect.ms / factor;
    bool delays = ms >= TIME_SHARE * study->scale_ms ||
                  (effect.is_early && ms >= TTFT_SHARE * study->sides[USUAL].ttft_ms);
    return (delays && ms >= LEAST_MS) || effect.cost_share >= factor * COST_SHARE ||
           effect.failures >= factor * FAILURES || effect.is_plain;
}

const char *study_say(const struct study *study, const char *format, ...) {
    struct buf text = buf_with_limit(16 * KIB);
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&text, format, arguments);
    va_end(arguments);
    const char *kept = arena_copy(study->sample->memory, buf_span(&text)).at;
    study->sample->memory->failed |= text.failed;
    buf_free(&text);
    return kept ? kept : "";
}

const char *study_name(const struct study *study, uint16_t label) {
    return label ? study->sample->names[label].key.at : NULL;
}

const char *study_against(const struct study *study, const char *usual) {
    if (study->comparison == WHY_STANDING)
        return "";
    return study_say(study, ", against %s %s", usual,
                     study->comparison == WHY_SLOW_CALLS ? "for the others" : "usually");
}

const char *study_yaml_name(const struct study *study, const char *name) {
    if (!name || !yaml_name_fits(span_of(name)))
        return NULL;
    if (yaml_name_is_plain(span_of(name)))
        return name;
    struct buf quoted = buf_with_limit(16 * KIB);
    yaml_name_add_quoted(&quoted, span_of(name));
    const char *kept = study_say(study, "%s", buf_text(&quoted));
    study->sample->memory->failed |= quoted.failed;
    buf_free(&quoted);
    return kept;
}

const char *study_config(const struct study *study, const char *section, const char *name,
                         const char *keys) {
    const char *key = study_yaml_name(study, name);
    return key ? study_say(study, "%s: {%s: {%s}}", section, key, keys) : NULL;
}

static const char *utc_of(const struct study *study, int64_t unix_us) {
    char text[CLOCK_TEXT_SIZE];
    clock_format(unix_us, text);
    return study_say(study, "%.*sZ", (int)strcspn(text, "."), text);
}

const char *study_times(const struct study *study, struct period period) {
    if (study->query->local_times)
        return study_say(study, "%s to %s", moment_format(period.from_us).text,
                         moment_format_with_zone(period.to_us).text);
    return study_say(study, "%s to %s", utc_of(study, period.from_us), utc_of(study, period.to_us));
}

double round_setting(double value) {
    double unit = pow(10, fmax(floor(log10(fmax(value, 1))) - 1, 0));
    return fmax(ceil(value / unit) * unit, 1);
}

static bool stands_out(struct leader leader) {
    return leader.name && leader.share >= 0.75 && leader.share >= leader.call_share + 0.2;
}

static void name_affected(struct study *study, struct why_finding *finding, int measure,
                          double floor) {
    static const struct {
        enum label_of_call label;
        const char *words;
    } groups[] = {{L_TENANT, "of tenant"}, {L_TIER, "of tier"}, {L_REPLICA, "on replica"}};
    struct leader tenants = cohort_leader(&study->cohort, L_TENANT, measure, floor);
    if (tenants.names == 1 || stands_out(tenants))
        finding->tenant = study_name(study, tenants.name);
    finding->affected =
        tenants.names > 1
            ? study_say(study, "%s tenants.", NUMBER((double)tenants.names))
            : study_say(study, "Tenant %s.", finding->tenant ? finding->tenant : "default");
    for (size_t i = 0; i < COUNT(groups); i++) {
        struct leader leader = cohort_leader(&study->cohort, groups[i].label, measure, floor);
        if (stands_out(leader)) {
            finding->affected = study_say(
                study, "Mostly calls %s %s, which are %s of all calls and have %s of the excess.",
                groups[i].words, study_name(study, leader.name), SHARE(leader.call_share),
                SHARE(leader.share));
            return;
        }
    }
}

struct why_finding *study_find(struct study *study, enum why_cause cause, struct effect effect,
                               int measure, double floor) {
    if (!study_matters(study, effect))
        return NULL;
    const struct cohort *cohort = &study->cohort;
    uint16_t upstream = cohort_leader(cohort, L_UPSTREAM, measure, floor).name;
    double time_share = effect.ms / fmax(study->scale_ms, 1) + FAILURE_WEIGHT * effect.failures;
    struct why_finding *finding = &study->findings[cause];
    *finding = (struct why_finding){
        .cause = cause,
        .workflow = study->workflow,
        .model = study_name(study, cohort_leader(cohort, L_MODEL, measure, floor).name),
        .upstream = study_name(study, upstream ? upstream : study->upstream),
        .added_ms = effect.ms > 0 ? effect.ms : NAN,
        .added_usd = effect.usd > 0 ? effect.usd : NAN,
        .score = fmax(fmax(time_share, effect.cost_share), TIME_SHARE / 2)};
    study->symptoms[cause] = (struct symptom){measure, floor};
    name_affected(study, finding, measure, floor);
    return finding;
}

struct why_finding *study_find_behind(struct study *study, enum why_cause cause,
                                      const struct why_finding *symptom) {
    struct why_finding *f = &study->findings[cause];
    *f = *symptom;
    f->cause = cause;
    f->score *= 1.1;
    study->symptoms[cause] = study->symptoms[symptom->cause];
    return f;
}

/* A call that was refused in the queue names no upstream. */
bool study_shares_upstream(const struct study *study, const struct why_call *call) {
    uint16_t upstream = call->labels[L_UPSTREAM];
    if (upstream)
        return upstream == study->upstream;
    return call->measures[M_REFUSED] == 1 &&
           call->labels[L_WORKFLOW] == study->cohort.calls[0]->labels[L_WORKFLOW];
}

bool study_has_other_clients(const struct study *study) {
    const struct cohort *cohort = &study->cohort;
    double held = cohort_mean(cohort, M_ENGINE_RUNNING, SUSPECT) +
                  cohort_mean(cohort, M_ENGINE_WAITING, SUSPECT);
    return held > 1.25 * cohort_mean(cohort, M_IN_FLIGHT, SUSPECT) + 2;
}
