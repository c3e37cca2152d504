#include "features/alerts/alert_words.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "core/config/alert_warnings.h"
#include "core/trace/form.h"
#include "lib/base/text.h"

const struct why_finding *alert_pick_finding(const struct why *why, const struct alert *alert,
                                             const struct alert_case *one) {
    json_t *labels = json_loads(one->labels, 0, NULL);
    const char *own = json_string_value(json_object_get(labels, "workflow"));
    const struct name_list watched = own ? (struct name_list){&own, 1} : alert->workflows;
    const struct why_finding *found = NULL;
    for (size_t i = 0; !found && i < why->finding_count; i++)
        if (!watched.count ||
            span_index(span_of(why->findings[i].workflow), watched.names, watched.count) != NONE)
            found = &why->findings[i];
    json_decref(labels);
    return found;
}

static void add_labels(struct buf *out, const char *text) {
    json_t *labels = json_loads(text, 0, NULL);
    const char *separator = " for ";
    for (void *member = json_object_iter(labels); member;
         member = json_object_iter_next(labels, member)) {
        const json_t *value = json_object_iter_value(member);
        char *shown = json_is_string(value) ? NULL : json_dumps(value, JSON_ENCODE_ANY);
        buf_printf(out, "%s%s ", separator, json_object_iter_key(member));
        text_add_printable(out, span_of(shown ? shown : json_string_value(value)));
        free(shown);
        separator = ", ";
    }
    json_decref(labels);
}

static void add_figure(struct buf *out, const char *metric, double value) {
    bool is_share = metric_is_share(metric);
    value *= is_share ? 100 : 1;
    form_add_decimal(out, value, value > 0 ? (int)fmin(fmax(3 - floor(log10(value)), 0), 12) : 0);
    buf_add_text(out, is_share ? "%" : "");
}

static void add_duration(struct buf *out, int64_t ms) {
    static const struct {
        int64_t ms;
        const char *name;
    } units[] = {{86400000, "d"}, {3600000, "h"}, {60000, "m"}, {1000, "s"}, {1, "ms"}};
    size_t unit = 0;
    while (ms % units[unit].ms)
        unit++;
    buf_printf(out, "%" PRId64 "%s", ms / units[unit].ms, units[unit].name);
}

static void add_threshold(struct buf *out, const struct alert *alert,
                          const struct alert_case *one) {
    buf_add_text(out, one->verdict.sign == ALERT_BELOW ? ", below " : ", above ");
    add_figure(out, alert->metric, one->verdict.threshold);
    if (one->verdict.sign == ALERT_BELOW || isnan(one->sample.baseline))
        return;
    buf_add_text(out, " (it was ");
    add_figure(out, alert->metric, one->sample.baseline);
    buf_add_text(out, " in the ");
    add_duration(out, alert->baseline_ms);
    buf_add_text(out, " before)");
}

void alert_add_headline(struct buf *out, const struct alert *alert, const struct alert_case *one) {
    buf_add_text(out, "alert \"");
    text_add_printable(out, span_of(alert->name));
    buf_add_text(out, one->news == ALERT_FIRED ? "\" is firing" : "\" is resolved");
    add_labels(out, one->labels);
    if (one->verdict.sign == ALERT_NO_EVIDENCE) {
        buf_printf(out, ": too few calls are left to judge %s", alert->metric);
        return;
    }
    buf_printf(out, ": %s is ", alert->metric);
    add_figure(out, alert->metric, one->sample.value);
    buf_add_text(out, " over the last ");
    add_duration(out, alert->window_ms);
    if (one->news == ALERT_FIRED)
        add_threshold(out, alert, one);
}

void alert_add_text(struct buf *out, const struct alert *alert, const struct alert_case *one,
                    const struct why_finding *finding) {
    buf_add_text(out, "pacer: ");
    alert_add_headline(out, alert, one);
    if (!finding)
        return;
    buf_printf(out, "\nLikely cause: %s, in workflow ", why_cause_names[finding->cause]);
    text_add_printable(out, span_of(finding->workflow));
    buf_add_text(out, ". ");
    text_add_printable(out, span_of(finding->evidence));
    buf_add_char(out, '\n');
    text_add_printable(out, span_of(finding->advice));
}

void alert_add_payload(struct buf *out, const struct alert *alert, const struct alert_case *one,
                       const struct why_finding *finding) {
    struct buf words = buf_with_limit(out->limit);
    alert_add_text(&words, alert, one, finding);
    json_t *data = alert_case_json(alert, one, NULL);
    bool whole =
        json_object_set_new(data, "text", json_stringn(buf_span(&words).at, words.len)) == 0;
    whole &= json_object_set_new(data, "finding",
                                 finding ? why_finding_json(finding) : json_null()) == 0;
    json_t *payload = json_pack("{ss sO sO}", "type",
                                one->news == ALERT_FIRED ? "alert.firing" : "alert.resolved",
                                "timestamp", json_object_get(data, "since"), "data", data);
    char *text = json_dumps(payload, JSON_COMPACT | JSON_REAL_PRECISION(12));
    buf_add_text(out, text);
    out->failed |= !whole || !text || words.failed;
    free(text);
    json_decref(payload);
    json_decref(data);
    buf_free(&words);
}
