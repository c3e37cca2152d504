#include "services/quota/lease_store.h"

#include <inttypes.h>

/* KEYS: the roster; the account's minute and leases; its day; its month.
 * ARGV: the lessee; the account's name; then a lease_report, number by number.
 *
 * A period's spend is max(floor, known) + fresh. `fresh` is what this copy of the hash was the
 * first to be told. `known` is what nodes say they had told before, and `floor` the highest total
 * that one had seen. So after Valkey has lost it, all of it comes back, in any order, and none
 * counts twice; that of a node which is away, as far as the others had heard. A report whose answer
 * was lost with it counts as told, as others may have seen it; but as new, once its node has
 * restarted, which errs on the side of the limit.
 *
 * A node may go on using what it kept, so a lease is never cut here: the others are asked to give
 * theirs back. */
static const char renew_script[] =
    "local process, node, channel, name = unpack(ARGV, 1, 4)\n"
    "local at = 4\n"
    "local function take(count)\n"
    "  local list = {}\n"
    "  for i = 1, count do list[i] = tonumber(ARGV[at + i]) end\n"
    "  at = at + count\n"
    "  return list\n"
    "end\n"
    "local day, monthly = unpack(take(2))\n"
    "local limits, spend_limits, added, at_least, own = take(3), take(2), take(2), take(2), "
    "take(3)\n"
    "local spent, told, sent, seen = take(2), take(2), take(2), take(2)\n"
    "local kept, block, need, least, most = take(4), take(4), take(4), take(4), take(4)\n"
    "local time = redis.call('TIME')\n"
    "local now = time[1] * 1e6 + time[2]\n"
    "local stored = redis.call('GET', KEYS[2])\n"
    "local a = stored and cmsgpack.unpack(stored)\n"
    "  or {at = now, rates = {0, 0}, levels = {0, 0}, nodes = {}}\n"
    "local before = a.nodes[process] or {0, 0, 0, 0, 0, 0, 0}\n"
    "local changed = before[5] ~= own[1] or before[6] ~= own[2] or before[7] ~= own[3]\n"
    "local free = {}\n"
    "for k = 1, 2 do\n"
    "  local level = math.max(a.levels[k] - math.max(now - a.at, 0) * a.rates[k] / 6e4, 0)\n"
    "  a.levels[k] = math.max(level + added[k], at_least[k], 0)\n"
    "  changed = changed or a.levels[k] ~= level\n"
    "  if limits[k] >= 0 then\n"
    "    a.rates[k] = limits[k]\n"
    "    free[k] = math.floor(limits[k] - a.levels[k] / 1000 + 1e-6)\n"
    "  end\n"
    "end\n"
    "a.at, a.nodes[process] = now, nil\n"
    "local others = {0, 0, 0, 0, 0, 0, 0}\n" /* four leases, calls, money and tokens held */
    "for other, figures in pairs(a.nodes) do\n"
    "  if tonumber(redis.call('ZSCORE', KEYS[1], other) or 0) * 1000 > now then\n"
    "    for k = 1, #figures do others[k] = others[k] + figures[k] end\n"
    "  else a.nodes[other] = nil end\n"
    "end\n"
    "local in_flight, held = others[5] + own[1], others[6] + own[2]\n"
    "local held_tokens = others[7] + own[3]\n"
    "if free[2] then free[2] = free[2] - held_tokens end\n"
    "if limits[3] >= 0 then free[3] = limits[3] - in_flight end\n"
    "local totals, recorded = {}, {}\n"
    "for p = 1, 2 do\n"
    "  local f = redis.call('HMGET', KEYS[2 + p], 'floor', 'known', 'fresh', node, 'monthly')\n"
    "  if not f[4] then told[p] = math.max(told[p], sent[p]) end\n"
    "  for i = 1, 5 do f[i] = tonumber(f[i] or 0) end\n"
    "  monthly = math.max(monthly, f[5])\n"
    "  local floor, known = math.max(f[1], seen[p] - f[3]), f[2] + math.max(told[p] - f[4], 0)\n"
    "  local fresh = f[3] + math.max(spent[p] - math.max(f[4], told[p]), 0)\n"
    "  totals[p], recorded[p] = math.max(floor, known) + fresh, math.max(f[4], spent[p])\n"
    "  if recorded[p] > f[4] or totals[p] > math.max(f[1], f[2]) + f[3]\n"
    "    or totals[p] > 0 and monthly > f[5] then\n"
    "    changed = true\n"
    "    redis.call('HSET', KEYS[2 + p], 'floor', floor, 'known', known, 'fresh', fresh,\n"
    "      node, recorded[p], 'monthly', monthly)\n"
    "    redis.call('EXPIRE', KEYS[2 + p], (p == 1 and 2 or 33) * 86400)\n"
    "  end\n"
    "  if spend_limits[p] >= 0 then\n"
    "    free[4] = math.min(free[4] or math.huge, spend_limits[p] - totals[p] - held)\n"
    "  end\n"
    "end\n"
    "local granted, mine, recall = {}, {0, 0, 0, 0, own[1], own[2], own[3]}, 0\n"
    "for k = 1, 4 do\n"
    "  local open = free[k] and free[k] - others[k] or 0\n"
    "  mine[k] = open < least[k] and kept[k]\n"
    "    or math.max(math.min(open, need[k] + block[k]), kept[k], most[k])\n"
    "  granted[k] = mine[k] - kept[k]\n"
    "  if free[k] and mine[k] < need[k] and others[k] + (k > 1 and others[5] or 0) > 0 then\n"
    "    recall = 1\n"
    "  end\n"
    "end\n"
    "if math.max(unpack(mine)) > 0 then a.nodes[process] = mine end\n"
    "if stored or next(a.nodes) or a.levels[1] + a.levels[2] > 0 then\n"
    "  redis.call('SET', KEYS[2], cmsgpack.pack(a), 'EX', 7200)\n"
    "end\n"
    "local news = string.format('%s' .. string.rep(' %.0f', 13) .. ' ', process, recall, now, "
    "day,\n"
    "  monthly, a.rates[1], a.rates[2], math.floor(a.levels[1]), math.floor(a.levels[2]), "
    "in_flight,\n"
    "  held, held_tokens, math.min(totals[1], 2e18), math.min(totals[2], 2e18)) .. name\n"
    "if changed or recall == 1 then redis.call('PUBLISH', channel, news) end\n"
    "return {news, recorded, granted}\n";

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
        is_whole && valkey_run(valkey, request, renew_script, KEY_COUNT, words, COUNT(words));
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
