/* distributed_lock.h: one call's part in making an answer that all nodes share. Loop thread only.
 * The leader renews its claim while it works, so that of a dead node lapses. Followers poll.
 * Lives in the call, as must what the key and the query point to. */
#pragma once
#include "services/cache/valkey_store.h"

/* Zeroed, but for the first group. */
struct far_claim {
    struct shelves shelves;
    struct loop *loop;
    struct task *wake;
    struct cache_key key;
    struct digest request;    /* as in struct claim */
    struct shelf_query query; /* but for its token */
    bool joins;               /* it leads or follows; else it only looks */
    bool is_patient;          /* it leads through an outage, and says so once Valkey is back */

    int64_t asked_at; /* for shelves_put; 0 unless Valkey has answered */
    bool goes_alone;  /* the leader had no answer to share */
    bool has_asked, may_lead, follows;
    int64_t ask_again_at, rest_ms;
    struct far_token {
        struct digest request;
        unsigned char nonce[16];
    } token;
    struct valkey_request lookup;
    struct task renewal;
    struct timer renewal_timer, poll_timer;
};

enum far_result {
    FAR_ASKING,    /* ask again when woken */
    FAR_FOLLOWING, /* likewise */
    FAR_CONFLICT,
    FAR_ANSWERED, /* read `lookup.reply` with shelves_found; it is NULL if Valkey is down */
};

/* How long a claim lasts without being renewed. */
static inline int64_t far_lead_ms(int64_t timeout_ms) {
    return 2000 + 2 * timeout_ms;
}

enum far_result far_claim_advance(struct far_claim *claim, int64_t now);
/* Put the answer first. Unless it `hands_over`, followers that find none go alone. These two may be
 * called again. */
void far_claim_stop_leading(struct far_claim *claim, bool hands_over);
/* That, and stops asking and following, and frees the reply. */
void far_claim_release(struct far_claim *claim);
