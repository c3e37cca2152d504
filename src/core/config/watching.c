/* The keys under `alerts`, `spend_alerts` and `export`. */
#include <math.h>

#include "core/config/sections.h"

static bool read_threshold(struct reader *reader, const struct key *key, const struct node *node,
                           void *field) {
    const char *text;
    if (!read_text(reader, key, node, &text))
        return false;
    struct key number = {.type = span_ends(span_trim(span_of(text)), "%") ? KEY_SHARE : KEY_DECIMAL,
                         RANGE(0, 1000000000000)};
    return read_number(reader, &number, node, field);
}

static bool finish_alert(struct reader *reader, const struct node *map, void *target) {
    struct alert *alert = target;
    if (node_is_blank(tree_get(map, "above")))
        alert->above = NAN;
    if (node_is_blank(tree_get(map, "below")))
        alert->below = NAN;
    alert->line = tree_get(map, "metric")->line;
    if (isnan(alert->above) && isnan(alert->below) && isnan(alert->above_baseline))
        return REFUSE(reader, map, "say when it fires, with above, below or above_baseline");
    if (!isnan(alert->above) && !isnan(alert->above_baseline))
        return REFUSE_KEY(reader, map, "above_baseline",
                          "it takes the place of above; keep one of them");
    const char *tier = unknown_tier(reader, &alert->tiers);
    if (tier)
        return REFUSE_KEY(reader, map, "tier",
                          "unknown tier \"%s\"; define it under the top-level \"tiers\"", tier);
    const struct node *workflows = tree_get(map, "workflow");
    const struct key as_reference = {.type = KEY_REFERENCE, .collection = COLLECTION_WORKFLOWS};
    for (size_t i = 0; i < alert->workflows.count; i++) {
        const void *workflow;
        if (!read_reference(reader, &as_reference, &node_as_list(workflows).children[i], &workflow))
            return false;
    }
    return true;
}

static const struct key alert_keys[] = {
    {"name", KEY_TEXT, FIELD(alert, name), .about = "Its name in messages", .required = true,
     .refine = refine_identifier},
    {"metric", KEY_TEXT, FIELD(alert, metric), .about = "A report's column, such as `ttft_ms.p95`",
     .required = true, .refine = refine_identifier},
    {"above", KEY_CUSTOM, FIELD(alert, above), .about = "It fires above this number or percentage",
     .read = read_threshold},
    {"below", KEY_CUSTOM, FIELD(alert, below), .about = "It fires below this number or percentage",
     .read = read_threshold},
    {"above_baseline", KEY_SHARE, FIELD(alert, above_baseline),
     .about = "It fires this far above the baseline's value", RANGE(0, 1000000)},
    {"baseline", KEY_DURATION, FIELD(alert, baseline_ms),
     .about = "The time before the window that counts as usual", .fallback = "7d",
     RANGE(1000, 366 * DAY_MS)},
    {"window", KEY_DURATION, FIELD(alert, window_ms),
     .about = "The time that the metric is taken over", .fallback = "5m",
     RANGE(1000, 366 * DAY_MS)},
    {"for", KEY_DURATION, FIELD(alert, for_ms), .about = "How long it must hold before it fires",
     .fallback = "0s", RANGE(0, 366 * DAY_MS)},
    {"min_calls", KEY_COUNT, FIELD(alert, min_calls),
     .about = "The fewest calls in the window that count as evidence", .fallback = "20",
     RANGE(0, 1000000000)},
    {"workflow", KEY_TEXTS, FIELD(alert, workflows), .about = "The only workflows that it watches",
     .otherwise = "all", RANGE(1, 256), .refine = refine_identifier},
    {"tier", KEY_TEXTS, FIELD(alert, tiers), .about = "The only tiers that it watches",
     .otherwise = "all", RANGE(1, 256), .refine = refine_identifier},
    {"by", KEY_TEXTS, FIELD(alert, by), .about = "Labels whose values are watched separately",
     RANGE(1, 4), .refine = refine_identifier},
    {"notify", KEY_REFERENCE, FIELD(alert, notify), .about = "The webhook to tell",
     .collection = COLLECTION_WEBHOOKS},
};
const struct section alert_section = {KEYS(alert_keys), .size = sizeof(struct alert),
                                      .finish = finish_alert};

static bool has_own_name(struct reader *reader, const struct node *map, void *items, size_t index) {
    const struct alert *alerts = items;
    for (size_t i = 0; i < index; i++)
        if (strcmp(alerts[i].name, alerts[index].name) == 0)
            return REFUSE_KEY(reader, map, "name", "alert %zu is named \"%s\" too", i + 1,
                              alerts[i].name);
    return true;
}

bool read_alerts(struct reader *reader, const struct key *key, const struct node *node,
                 void *field) {
    return read_sections(reader, key, node, field, "an alert needs \"name\" and \"metric\"",
                         has_own_name);
}

static bool finish_spend_alert(struct reader *reader, const struct node *map, void *target) {
    return ((struct spend_alert *)target)->share > 0 ||
           REFUSE_KEY(reader, map, "at", "expected a share above 0, such as 80%%");
}

static const struct key spend_alert_keys[] = {
    {"at", KEY_SHARE, FIELD(spend_alert, share), .about = "The share of the limit that is spent",
     .required = true, RANGE(0, 100)},
    {"notify", KEY_REFERENCE, FIELD(spend_alert, notify), .about = "The webhook to tell",
     .required = true, .collection = COLLECTION_WEBHOOKS},
    {"per_user", KEY_SWITCH, FIELD(spend_alert, per_user),
     .about = "It watches the limits of users too", .fallback = "false"},
};
const struct section spend_alert_section = {
    KEYS(spend_alert_keys), .size = sizeof(struct spend_alert), .finish = finish_spend_alert};

bool read_spend_alerts(struct reader *reader, const struct key *key, const struct node *node,
                       void *field) {
    return read_sections(reader, key, node, field, "a spend alert needs \"at\" and \"notify\"",
                         NULL);
}

static bool finish_otlp(struct reader *reader, const struct node *map, void *target) {
    struct otlp_settings *otlp = target;
    return !otlp->url || (otlp->origin = origin_new(otlp->url, NULL, reader->error)) ||
           REFUSE_KEY(reader, map, "url", "%s", reader->error->message);
}

static const struct key otlp_keys[] = {
    {"url", KEY_TEXT, FIELD(otlp_settings, url),
     .about = "The collector, where a URL with no path gets `/v1/traces`", .required = true,
     .refine = refine_url},
    {"headers", KEY_HEADERS, FIELDS(otlp_settings, headers, header_count),
     .about = "Headers added to every request", RANGE(0, 64), .refine = refine_header_value},
    {"sample", KEY_SHARE, FIELD(otlp_settings, sample), .about = "The share of calls that are sent",
     .fallback = "100%", RANGE(0, 100)},
};
static const struct section otlp_section = {KEYS(otlp_keys), .finish = finish_otlp};

static bool read_output(struct reader *reader, const struct key *key, const struct node *node,
                        void *field) {
    const struct key as_path = {.type = KEY_PATH, .refine = key->refine};
    const char **text = field;
    if (!read_text(reader, key, node, text))
        return false;
    if (strcmp(*text, "stdout") == 0)
        *text = "-";
    return strcmp(*text, "-") == 0 || read_text(reader, &as_path, node, text);
}

static const struct key export_keys[] = {
    {"jsonl", KEY_CUSTOM, FIELD(export_settings, jsonl),
     .about = "A file that gets each trace as a line of JSON, or `stdout` (also `-`)",
     .refine = refine_path, .read = read_output},
    {"otlp", KEY_SECTION, FIELD(export_settings, otlp),
     .about = "Sends traces to an OpenTelemetry collector", .section = &otlp_section},
};
const struct section export_section = {KEYS(export_keys)};
