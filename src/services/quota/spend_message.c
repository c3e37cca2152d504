#include "services/quota/spend_message.h"

#include <inttypes.h>

#include "lib/json/write.h"
#include "services/store/schema.h"

#define MESSAGE_MAX (16 * KIB)

/* The lease is longer than all claimed messages can take at one webhook. */
const struct outbox_rules spend_outbox_rules = {.table = "spend_messages",
                                                .subject = "a spend alert",
                                                .times.timeout_ms = 10000,
                                                .lease_ms = 90000};

bool spend_message_name(const struct spend_alert *alert, const struct spend_crossing *crossing,
                        struct spend_message_id *id) {
    char figures[128], hex[DIGEST_HEX_SIZE];
    snprintf(figures, sizeof figures, "%s %" PRId64 " %" PRId64 " %.9f",
             quota_key_names[crossing->key], quota_period_end(crossing->key, crossing->day),
             crossing->limit, alert->share);
    const struct span fields[] = {span_of(alert->notify->name), span_of(crossing->tenant),
                                  span_of(crossing->user), span_of(figures)};
    struct digest digest;
    if (!digest_fields(fields, COUNT(fields), &digest))
        return false;
    snprintf(id->text, sizeof id->text, "spend_%.32s", digest_hex(&digest, hex).at);
    return true;
}

bool spend_message_is_known(struct database *db, const struct spend_message_id *id) {
    struct statement *row = database_query(db, "SELECT 1 FROM spend_crossings WHERE id = ?1",
                                           SQL_VALUES(SQL_TEXT(span_of(id->text))));
    bool is_known = statement_step(row);
    statement_free(row);
    return is_known;
}

static void add_text(struct buf *out, const struct spend_crossing *crossing) {
    if (crossing->user[0])
        buf_printf(out, "The user \"%s\" of the tenant \"%s\"", crossing->user, crossing->tenant);
    else if (crossing->tenant[0])
        buf_printf(out, "The tenant \"%s\"", crossing->tenant);
    else
        buf_add_text(out, "The whole bill");
    buf_printf(out, " has reached %s of its %s: %s of %s.%s",
               human_share((double)crossing->spent / (double)crossing->limit).text,
               quota_key_names[crossing->key],
               human_usd((double)crossing->spent / NANOS_PER_USD).text,
               human_usd((double)crossing->limit / NANOS_PER_USD).text,
               crossing->has_refused ? " The limit has refused a call." : "");
}

static void add_payload(struct buf *out, const struct spend_alert *alert,
                        const struct spend_crossing *crossing, struct span text) {
    char now[CLOCK_TEXT_SIZE], reset[CLOCK_TEXT_SIZE];
    clock_format(clock_unix_us(), now);
    clock_format(quota_period_end(crossing->key, crossing->day) * US_PER_DAY, reset);
    buf_printf(out,
               "{\"type\":\"spend.threshold\",\"timestamp\":\"%s\",\"data\":{\"tenant\":", now);
    jwrite_string(out, span_of(crossing->tenant[0] ? crossing->tenant : NULL));
    buf_add_text(out, ",\"user\":");
    jwrite_string(out, span_of(crossing->user[0] ? crossing->user : NULL));
    buf_printf(out,
               ",\"limit\":\"%s\",\"share\":%.9g,\"limit_usd\":%s,\"spent_usd\":%s,"
               "\"resets_at\":\"%s\",\"text\":",
               quota_key_names[crossing->key], alert->share, quota_usd_text(crossing->limit).text,
               quota_usd_text(crossing->spent).text, reset);
    jwrite_string(out, text);
    buf_add_text(out, "}}");
}

bool spend_message_add(struct database *db, const struct spend_message_id *id,
                       const struct spend_alert *alert, const struct spend_crossing *crossing,
                       bool sends) {
    struct buf payload = buf_with_limit(MESSAGE_MAX), text = payload;
    add_text(&text, crossing);
    add_payload(&payload, alert, crossing, buf_span(&text));
    database_begin(db);
    if (payload.failed || text.failed)
        database_fail(db, DATABASE_NO_MEMORY);
    bool is_first =
        database_change(db, "INSERT INTO spend_crossings VALUES (?1, ?2) ON CONFLICT DO NOTHING",
                        SQL_VALUES(SQL_TEXT(span_of(id->text)), SQL_INT(crossing->day)));
    if (is_first && sends)
        outbox_add(&spend_outbox_rules, db,
                   &(struct outbox_message){span_of(id->text), span_of(alert->notify->name),
                                            buf_span(&payload), .text = buf_span(&text)});
    buf_free(&payload);
    buf_free(&text);
    return database_commit(db);
}
