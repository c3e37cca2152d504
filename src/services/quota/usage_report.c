#include "services/quota/usage_report.h"

#include "core/policy/quota/allowance.h"
#include "core/trace/form.h"
#include "lib/base/csv.h"
#include "lib/json/write.h"

enum { DATE_LENGTH = 10 };

static const char *const usage_label_names[BY_DAY + 1] = {"tenant",   "user",  "key",
                                                          "workflow", "model", "day"};

static const char *const figure_names[LEDGER_FIGURES] = {
    [USED_CALLS] = "calls",
    [USED_ATTEMPTS] = "attempts",
    [USED_INPUT] = "input_tokens",
    [USED_CACHED] = "cached_tokens",
    [USED_OUTPUT] = "output_tokens",
    [USED_NANOS] = "cost_usd",
    [ESTIMATED_ATTEMPTS] = "estimated_attempts",
    [ESTIMATED_INPUT] = "estimated_input_tokens",
    [ESTIMATED_OUTPUT] = "estimated_output_tokens",
    [ESTIMATED_NANOS] = "estimated_cost_usd",
    [UNPRICED_ATTEMPTS] = "unpriced_attempts",
};

bool usage_choose_labels(struct ledger_query *query, const char *list, struct error *error) {
    struct span rest = span_of(list);
    unsigned seen = 0;
    do {
        int label = span_index(span_trim(span_cut(&rest, ',')), usage_label_names,
                               COUNT(usage_label_names));
        if (label == NONE || seen & LABEL_BIT(label))
            return FAIL(error, "expected tenant, day, user, key, workflow or model, each at most "
                               "once, with commas between");
        seen |= LABEL_BIT(label);
        query->by[query->by_count++] = label;
    } while (rest.len);
    return true;
}

bool usage_choose_days(struct ledger_query *query, const struct period_words *words,
                       struct error *error) {
    struct period period;
    if (!period_choose(words, NONE, &period, error))
        return false;
    query->to_day = words->to ? period.to_us / US_PER_DAY
                              : MAX(clock_unix_us(), period.from_us) / US_PER_DAY + 1;
    query->from_day = words->from || words->since ? period.from_us / US_PER_DAY
                                                  : first_day_of_month(query->to_day - 1);
    return ((words->since || period.from_us % US_PER_DAY == 0) && period.to_us % US_PER_DAY == 0) ||
           FAIL(error,
                "the ledger counts whole UTC days: give %sfrom and %sto as dates, such as "
                "2026-03-01",
                words->prefix, words->prefix);
}

struct human usage_date(int64_t day) {
    struct human date;
    clock_format(day * US_PER_DAY, date.text);
    date.text[DATE_LENGTH] = '\0';
    return date;
}

struct span usage_label(const struct ledger_entry *sum, int label, struct human *room) {
    if (label != BY_DAY)
        return sum->labels[label];
    *room = usage_date(sum->day);
    return span_of(room->text);
}

struct walk {
    struct database *db;
    const struct ledger_query *query;
    usage_visitor *visit;
    void *context;
    int64_t rows, checked_day;
    bool is_incomplete;
};

/* A sum's day is 0 unless the query groups by it. */
static void visit_sum(void *context, const struct ledger_entry *sum) {
    struct walk *walk = context;
    if (sum->day != walk->checked_day) {
        int64_t next = ledger_next_incomplete(walk->db, walk->query, sum->day);
        walk->is_incomplete = sum->day ? next == sum->day : next != NONE;
        walk->checked_day = sum->day;
    }
    walk->rows++;
    walk->visit(walk->context, sum, walk->is_incomplete);
}

int64_t usage_visit(struct database *db, const struct ledger_query *query, usage_visitor *visit,
                    void *context) {
    struct walk walk = {db, query, visit, context, .checked_day = NONE};
    ledger_sum(db, query, visit_sum, &walk);
    return walk.rows;
}

struct writing {
    struct buf *out;
    const struct ledger_query *query;
};

static void add_figure(struct buf *out, const struct ledger_entry *sum, int figure) {
    if (figure == USED_NANOS || figure == ESTIMATED_NANOS)
        buf_add_text(out, quota_usd_text(sum->figures[figure]).text);
    else
        buf_add_int(out, sum->figures[figure]);
    buf_add_char(out, ',');
}

static void add_json_row(void *context, const struct ledger_entry *sum, bool is_incomplete) {
    const struct writing *w = context;
    struct human date;
    buf_add_text(w->out, span_ends(buf_span(w->out), "[") ? "\n{" : ",\n{");
    for (const int *by = w->query->by; by < w->query->by + w->query->by_count; by++) {
        struct span name = usage_label(sum, *by, &date);
        buf_printf(w->out, "\"%s\":", usage_label_names[*by]);
        form_add_string_or_null(w->out, name.len ? name : SPAN_NONE);
        buf_add_char(w->out, ',');
    }
    for (int figure = 0; figure < LEDGER_FIGURES; figure++) {
        buf_printf(w->out, "\"%s\":", figure_names[figure]);
        add_figure(w->out, sum, figure);
    }
    buf_printf(w->out, "\"incomplete\":%s}", is_incomplete ? "true" : "false");
}

int64_t usage_add_json(struct buf *out, struct database *db, const struct ledger_query *query) {
    buf_printf(out, "\"from\":\"%s\",\"to\":\"%s\",\"incomplete_days\":[",
               usage_date(query->from_day).text, usage_date(query->to_day).text);
    const char *separator = "";
    for (int64_t day = NONE; (day = ledger_next_incomplete(db, query, day + 1)) != NONE;
         separator = ",")
        buf_printf(out, "%s\"%s\"", separator, usage_date(day).text);
    buf_add_text(out, "],\"rows\":[");
    int64_t rows = usage_visit(db, query, add_json_row, &(struct writing){out, query});
    buf_add_text(out, rows ? "\n]" : "]");
    return rows;
}

static void add_csv_row(void *context, const struct ledger_entry *sum, bool is_incomplete) {
    const struct writing *w = context;
    struct human date;
    for (const int *by = w->query->by; by < w->query->by + w->query->by_count; by++) {
        csv_add_text(w->out, usage_label(sum, *by, &date));
        buf_add_char(w->out, ',');
    }
    for (int figure = 0; figure < LEDGER_FIGURES; figure++)
        add_figure(w->out, sum, figure);
    buf_add_text(w->out, is_incomplete ? "true\n" : "false\n");
}

int64_t usage_add_csv(struct buf *out, struct database *db, const struct ledger_query *query) {
    for (size_t i = 0; i < query->by_count; i++)
        buf_printf(out, "%s,", usage_label_names[query->by[i]]);
    for (int figure = 0; figure < LEDGER_FIGURES; figure++)
        buf_printf(out, "%s,", figure_names[figure]);
    buf_add_text(out, "incomplete\n");
    return usage_visit(db, query, add_csv_row, &(struct writing){out, query});
}

static void add_amount(struct buf *out, enum quota_key key, const char *name, int64_t amount) {
    buf_printf(out, "\"%s\":", name);
    if (key >= QUOTA_DAY)
        buf_add_text(out, quota_usd_text(amount).text);
    else
        buf_add_int(out, amount);
    buf_add_char(out, ',');
}

static void add_limit(struct buf *out, enum quota_key key, const struct allowance *allowance) {
    char time[CLOCK_TEXT_SIZE];
    clock_format(MAX(allowance->reset_us, 0), time);
    buf_printf(out, "%s\"%s\":{", span_ends(buf_span(out), "{") ? "" : ",", quota_key_names[key]);
    add_amount(out, key, "limit", allowance->limit);
    add_amount(out, key, "used", allowance->used);
    add_amount(out, key, "remaining", allowance->remaining);
    add_amount(out, key, "held", allowance->held);
    buf_add_text(out, "\"resets_at\":");
    jwrite_string(out, allowance->reset_us == NONE ? SPAN_NONE : span_of(time));
    buf_add_char(out, '}');
}

void usage_add_limits(struct buf *out, const struct quota *quota, const struct use *use) {
    buf_add_char(out, '{');
    for (enum quota_key key = 0; key < QUOTA_KEY_COUNT; key++) {
        struct allowance allowance = quota_allowance(quota, use, key, clock_unix_us());
        if (allowance.limit != NONE)
            add_limit(out, key, &allowance);
    }
    buf_add_char(out, '}');
}
