/* signer.h: puts a token or a SigV4 signature on a request as it leaves, which is after its last
 * edit and after any wait in a queue. Loop thread only. The fetch owns the signer. */
#pragma once
#include "lib/net/http/fetch.h"
#include "services/upstream/credentials/credentials.h"

struct fetch_signer *signer_new(struct credentials *all, const struct config *config,
                                const struct upstream *upstream, size_t replica, enum api api);

/* For a fetch whose first part is a whole head from provider_write_head. NULL where that head lacks
 * nothing. Without memory, it gives a signer that fails. Borrows all until the fetch is closed. */
static inline struct fetch_signer *signer_for(struct credentials *all, const struct config *config,
                                              const struct upstream *upstream, size_t replica,
                                              enum api api) {
    return upstream->settings[replica].credential.source > CREDENTIAL_KEY
               ? signer_new(all, config, upstream, replica, api)
               : NULL;
}
