#include "features/whatif/gate.h"

#include <math.h>
#include <stdio.h>

/* What "worse" looks at. All but the first are better when lower. */
static const char *const watched[] = {"attainment", "error_rate",  "timeout_rate", "refusal_rate",
                                      "cut_rate",   "ttft_ms.p95", "total_ms.p95", "cost_usd"};

static bool is_share(const char *figure) {
    size_t part;
    const struct column *column = column_in_view(VIEW_MODEL, span_of(figure), &part);
    return column && column_is_share(column);
}

static bool parse_name(struct span name, struct whatif_gate *gate, struct error *error) {
    const char *colon = name.len ? memrchr(name.at, ':', name.len) : NULL;
    if (colon) {
        gate->workflow = span_trim(span_between(name.at, colon));
        name = span_trim(span_between(colon + 1, name.at + name.len));
    }
    if (span_is(name, "worse"))
        return true;
    snprintf(gate->figure, sizeof gate->figure, "%.*s", SPAN_ARG(name));
    return span_index(name, whatif_figure_names, whatif_figure_count) != NONE ||
           FAIL(error, "expected worse, or a figure of --format json, such as attainment, "
                       "ttft_ms.p95 or cost_usd");
}

bool whatif_gate_parse(struct span text, struct whatif_gate *gate, struct error *error) {
    *gate = (struct whatif_gate){.above = !span_contains(text, "<")};
    bool has_limit = !gate->above || span_contains(text, ">");
    if (!parse_name(span_trim(span_cut(&text, gate->above ? '>' : '<')), gate, error))
        return false;
    if (!has_limit && !gate->figure[0])
        return true;
    text = span_trim(text);
    int sign = span_starts(text, "+") - span_starts(text, "-");
    bool in_percent = span_ends(text, "%"), of_share = is_share(gate->figure);
    if (!span_to_double(span_after(span_head(text, text.len - in_percent), sign != 0),
                        &gate->limit) ||
        gate->limit < 0)
        return FAIL(error, "expected > or <, and a number, as in 'attainment<99%%'; put quotes "
                           "around it for the shell");
    gate->limit *= (sign < 0 ? -1 : 1) * (in_percent ? 0.01 : 1);
    gate->on_change = sign != 0;
    gate->is_relative = in_percent && !of_share;
    if (!gate->figure[0])
        return (gate->above && in_percent && sign >= 0) ||
               FAIL(error, "expected worse, or worse with a margin such as 'worse>5%%'");
    if (gate->on_change ? gate->above != (sign > 0) : gate->is_relative)
        return FAIL(error, "write a rise as >+10%% and a fall as <-10%%");
    return !of_share || fabs(gate->limit) <= 1 ||
           FAIL(error, "a share is at most 1, or 100%% with a percent sign");
}

/* Beyond chance, and beyond the margin: in points for a share, and else of what it was. */
static bool is_no_worse(const struct whatif_gate *gate, const struct whatif_row *row,
                        struct error *why) {
    for (size_t i = 0; i < COUNT(watched); i++) {
        struct interval change = whatif_difference(row->check, row->predicted, watched[i]);
        double before = whatif_figure(row->check, watched[i]).value;
        double margin = gate->limit * (is_share(watched[i]) ? 1 : before);
        if (i ? change.low > 0 && change.value > margin : change.high < 0 && -change.value > margin)
            return FAIL(why, "%s of \"%.*s\" would go from %.4g to %.4g", watched[i],
                        SPAN_ARG(row->workflow), before, before + change.value);
    }
    return true;
}

bool whatif_gate_passes(const struct whatif_gate *gate, const struct whatif_row *row,
                        struct error *why) {
    if (gate->workflow.at && !span_equal(gate->workflow, row->workflow))
        return true;
    if (!row->predicted)
        return FAIL(why, "\"%.*s\" has no figure", SPAN_ARG(row->workflow));
    if (!gate->figure[0])
        return is_no_worse(gate, row, why);
    double value = whatif_figure(row->predicted, gate->figure).value;
    double before = whatif_figure(row->check, gate->figure).value;
    if (isnan(value)) /* such as the share in budget, once every call is refused */
        return isnan(before) || FAIL(why, "\"%.*s\" would have no call that gives %s",
                                     SPAN_ARG(row->workflow), gate->figure);
    double limit = gate->limit;
    if (gate->on_change)
        limit = before + limit * (gate->is_relative ? before : 1);
    return !(gate->above ? value > limit : value < limit) ||
           FAIL(why, "%s of \"%.*s\" would be %.4g, %s %.4g", gate->figure, SPAN_ARG(row->workflow),
                value, gate->above ? "above" : "below", limit);
}
