/* spend_crossings.h: notices when an account's spend reaches a share of its limit.
 * Any thread, behind the ledger's lock. A crossing may be noticed again, as after a restart, on the
 * next day or on another node: spend_alerts.h tells of each once. */
#pragma once
#include "core/policy/quota/allowance.h"
#include "services/quota/ledger.h"

enum { SPEND_SHARES_MAX = 16 };

struct spend_crossing {
    char tenant[IDENTIFIER_MAX + 1], user[IDENTIFIER_MAX + 1]; /* empty as for a spend_total */
    enum quota_key key;
    int64_t day, limit, spent;
    bool has_refused; /* a call, with half or more of the limit spent */
};

/* Whether it has come as far as that share. A limit that refuses calls counts as used up. */
bool spend_crossing_reaches(const struct spend_crossing *crossing, double share);

/* From now on, the ledger watches the shares of the configuration's spend alerts. */
void ledger_watch_shares(struct ledger *ledger, const struct config *config);
/* Takes the oldest. False if there is none. */
bool ledger_take_crossing(struct ledger *ledger, struct spend_crossing *crossing);
