/* spend_message.h: the message that a spend alert sends for one crossing, and its way through the
 * ledger's tables. On the connection's thread; failures are left in the database. */
#pragma once
#include "services/quota/spend_crossings.h"
#include "services/webhook/outbox.h"

extern const struct outbox_rules spend_outbox_rules;

/* The same on every node, for one alert, account, limit and period. */
struct spend_message_id {
    char text[sizeof "spend_" + 32];
};
/* False without memory. */
MUST_USE bool spend_message_name(const struct spend_alert *alert,
                                 const struct spend_crossing *crossing,
                                 struct spend_message_id *id);

bool spend_message_is_known(struct database *db, const struct spend_message_id *id);
/* Makes it known, in a transaction of its own. With `sends` it also goes in the outbox, unless
 * another node was first. */
MUST_USE bool spend_message_add(struct database *db, const struct spend_message_id *id,
                                const struct spend_alert *alert,
                                const struct spend_crossing *crossing, bool sends);
