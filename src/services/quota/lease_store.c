#include "services/quota/lease_store.h"

#include <inttypes.h>

extern const char lease_store_lua[];

enum { KEY_COUNT = 4, TEXT_COUNT = KEY_COUNT + 4 };
enum { REPORT_NUMBERS = sizeof(struct lease_report) / sizeof(int64_t) };
enum { TOTALS_NUMBERS = sizeof(struct lease_totals) / sizeof(int64_t) };
_Static_assert(REPORT_NUMBERS == 42 && TOTALS_NUMBERS == 12, "the script must match");

/* No name holds a control character, so a line break can part the two. */
static void add_name(struct buf *out, const struct account *account) {
    buf_add(out, account_tenant(account));
    buf_add_char(out, '\n');
    buf_add(out, account_user(account));
}

static bool read_name(struct span name, struct span *tenant, struct span *user) {
    *tenant = span_cut(&name, '\n');
    *user = name;
    return tenant->len <= IDENTIFIER_MAX && user->len <= IDENTIFIER_MAX;
}

void lease_store_add_prefix(struct buf *key, int period, int64_t day) {
    buf_printf(key, VALKEY_PREFIX "%s:%" PRId64 ":", period == PERIOD_DAY ? "day" : "month",
               period == PERIOD_DAY ? day : first_day_of_month(day));
}

bool lease_store_read_key(struct span key, struct span *tenant, struct span *user) {
    key = span_after(key, strlen(VALKEY_PREFIX));
    span_cut(&key, ':');
    span_cut(&key, ':');
    return read_name(key, tenant, user);
}

bool lease_store_send(struct valkey *valkey, struct valkey_request *request,
                      const struct lessee *lessee, const struct lease_subrequest *subrequest) {
    struct buf texts[4];
    for (size_t i = 0; i < COUNT(texts); i++)
        texts[i] = buf_with_limit(KIB);
    buf_add_text(&texts[0], VALKEY_PREFIX "use:");
    lease_store_add_prefix(&texts[1], PERIOD_DAY, subrequest->report.day);
    lease_store_add_prefix(&texts[2], PERIOD_MONTH, subrequest->report.day);
    bool is_whole = true;
    for (size_t i = 0; i < COUNT(texts); i++) {
        add_name(&texts[i], subrequest->account);
        is_whole &= !texts[i].failed;
    }
    struct span words[TEXT_COUNT + REPORT_NUMBERS] = {
        SPAN(ROSTER_KEY), buf_span(&texts[0]), buf_span(&texts[1]), buf_span(&texts[2]),
        lessee->process,  lessee->node,        lessee->channel,     buf_span(&texts[3])};
    int64_t numbers[REPORT_NUMBERS];
    char spelled[REPORT_NUMBERS][24];
    memcpy(numbers, &subrequest->report, sizeof numbers);
    for (size_t i = 0; i < REPORT_NUMBERS; i++)
        words[TEXT_COUNT + i] = valkey_spell(spelled[i], numbers[i]);
    bool sent =
        is_whole && valkey_run(valkey, request, lease_store_lua, KEY_COUNT, words, COUNT(words));
    for (size_t i = 0; i < COUNT(texts); i++)
        buf_free(&texts[i]);
    return sent;
}

bool lease_store_read_news(struct span message, struct lease_news *news) {
    int64_t numbers[TOTALS_NUMBERS];
    news->process = span_cut(&message, ' ');
    news->is_recall = span_is(span_cut(&message, ' '), "1");
    for (size_t i = 0; i < TOTALS_NUMBERS; i++) {
        if (!span_to_count(span_cut(&message, ' '), &numbers[i]))
            return false;
        numbers[i] = quota_add(numbers[i], 0);
    }
    memcpy(&news->totals, numbers, sizeof numbers);
    return read_name(message, &news->tenant, &news->user);
}

static int64_t amount_at(const redisReply *reply, size_t list, size_t index) {
    return quota_add(MAX(valkey_number(valkey_item(valkey_item(reply, list), index), 0), 0), 0);
}

bool lease_store_read(const redisReply *reply, struct lease_subrequest *subrequest) {
    struct lease_news news;
    struct span text = valkey_text(valkey_item(reply, 0));
    if (!(subrequest->is_answered = text.at && lease_store_read_news(text, &news)))
        return false;
    subrequest->answer.totals = news.totals;
    for (size_t period = 0; period < PERIOD_COUNT; period++)
        subrequest->answer.recorded[period] = amount_at(reply, 1, period);
    bool falls_short = false;
    for (size_t kind = 0; kind < LEASE_KINDS; kind++) {
        subrequest->answer.granted[kind] = amount_at(reply, 2, kind);
        falls_short |= subrequest->report.kept[kind] + subrequest->answer.granted[kind] <
                       subrequest->report.need[kind];
    }
    return falls_short;
}
