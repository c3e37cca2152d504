#include "services/quota/lease_store.h"

#include <inttypes.h>
#include <stdio.h>

extern const char lease_store_lua[];

enum { KEY_COUNT = 4, TEXT_COUNT = KEY_COUNT + 4 };
enum { REPORT_NUMBERS = sizeof(struct lease_report) / sizeof(int64_t) };
enum { TOTALS_NUMBERS = sizeof(struct lease_totals) / sizeof(int64_t) };
_Static_assert(REPORT_NUMBERS == 42 && TOTALS_NUMBERS == 12, "the script must match");

/* No name holds a control character, so a line break can part the two. */
static bool read_name(struct span name, struct span *tenant, struct span *user) {
    *tenant = span_cut(&name, '\n');
    *user = name;
    return tenant->len <= IDENTIFIER_MAX && user->len <= IDENTIFIER_MAX;
}

struct span lease_store_key(char room[LEASE_KEY_SIZE], int period, int64_t day, struct span name) {
    int len = snprintf(room, LEASE_KEY_SIZE, VALKEY_PREFIX "%s:%" PRId64 ":%.*s",
                       period == PERIOD_DAY ? "day" : "month",
                       period == PERIOD_DAY ? day : first_day_of_month(day), SPAN_ARG(name));
    return (struct span){room, (size_t)len};
}

bool lease_store_read_key(struct span key, struct span *tenant, struct span *user) {
    key = span_after(key, strlen(VALKEY_PREFIX));
    span_cut(&key, ':');
    span_cut(&key, ':');
    return read_name(key, tenant, user);
}

bool lease_store_send(struct valkey *valkey, struct valkey_request *request,
                      const struct lease_holder *holder, const struct lease_renewal *renewal) {
    char keys[3][LEASE_KEY_SIZE];
    struct span name = renewal->account->tenant_len ? renewal->account->node.key : SPAN("\n");
    snprintf(keys[0], sizeof keys[0], VALKEY_PREFIX "use:%.*s", SPAN_ARG(name));
    struct span words[TEXT_COUNT + REPORT_NUMBERS] = {
        SPAN(ROSTER_KEY),
        span_of(keys[0]),
        lease_store_key(keys[1], PERIOD_DAY, renewal->report.day, name),
        lease_store_key(keys[2], PERIOD_MONTH, renewal->report.day, name),
        holder->process,
        holder->node,
        holder->channel,
        name};
    int64_t numbers[REPORT_NUMBERS];
    char spelled[REPORT_NUMBERS][24];
    memcpy(numbers, &renewal->report, sizeof numbers);
    for (size_t i = 0; i < REPORT_NUMBERS; i++)
        words[TEXT_COUNT + i] = valkey_spell(spelled[i], numbers[i]);
    return valkey_run(valkey, request, lease_store_lua, KEY_COUNT, words, COUNT(words));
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

bool lease_store_read(const redisReply *reply, struct lease_renewal *renewal) {
    struct lease_news news;
    struct span text = valkey_text(valkey_item(reply, 0));
    if (!(renewal->is_answered = text.at && lease_store_read_news(text, &news)))
        return false;
    renewal->answer.totals = news.totals;
    for (size_t period = 0; period < PERIOD_COUNT; period++)
        renewal->answer.recorded[period] = amount_at(reply, 1, period);
    bool falls_short = false;
    for (size_t kind = 0; kind < LEASE_KINDS; kind++) {
        renewal->answer.granted[kind] = amount_at(reply, 2, kind);
        falls_short |=
            renewal->report.kept[kind] + renewal->answer.granted[kind] < renewal->report.need[kind];
    }
    return falls_short;
}
