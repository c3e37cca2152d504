/* distributed_lock.h: one call's part in making an answer that all nodes share. Loop thread only.
 * The leader renews its lock while it works, so that of a dead node lapses. Followers poll.
 * Lives in the call, as must what the key and the query point to. */
#pragma once
#include "services/cache/valkey_store.h"

/* Zeroed, but for the first group. */
struct distributed_lock {
    struct valkey_store store;
    struct loop *loop;
    struct task *wake;
    struct cache_key key;
    struct digest request;           /* as in struct claim */
    struct valkey_store_query query; /* but for its token */
    bool joins;                      /* it leads or follows; else it only looks */
    bool is_patient; /* it leads through an outage, and says so once Valkey is back */

    int64_t asked_at; /* for valkey_store_put; 0 unless Valkey has answered */
    bool goes_alone;  /* the leader had no answer to share */
    bool has_asked, may_lead, follows, has_followed;
    int64_t ask_again_at, backoff_ms;
    struct remote_token {
        struct digest request;
        unsigned char nonce[16];
    } token;
    struct valkey_request lookup;
    struct task renewal;
    struct timer renewal_timer, poll_timer;
};

enum remote_result {
    REMOTE_ASKING,    /* ask again when woken */
    REMOTE_FOLLOWING, /* likewise */
    REMOTE_CONFLICT,
    REMOTE_ANSWERED, /* read `lookup.reply` with valkey_store_found; it is NULL if Valkey is down */
};

extern _Atomic size_t distributed_lock_followers; /* in this process; any thread may read it */

/* How long a lock lasts without being renewed. */
static inline int64_t remote_lead_ms(int64_t timeout_ms) {
    return 2000 + 2 * timeout_ms;
}

enum remote_result distributed_lock_advance(struct distributed_lock *lock, int64_t now);
/* Put the answer first. Unless it `hands_over`, followers that find none go alone. These two may be
 * called again. */
void distributed_lock_stop_leading(struct distributed_lock *lock, bool hands_over);
/* That, and stops asking and following, and frees the reply. */
void distributed_lock_release(struct distributed_lock *lock);
