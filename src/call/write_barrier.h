/* write_barrier.h: keeps a response back until other nodes can read what its call has written, as
 * the client's next call may reach any of them. Loop thread only.
 * The exchange owns the barrier, so the call does not wait. A store that is down holds nothing up,
 * and a slow one takes at most half of the time that the call has left. */
#pragma once
#include "call/call.h"

/* These go before the write to the client. Each covers all that this task gives to its store,
 * before or after. */
void write_barrier_valkey(const struct call *call);
void write_barrier_registry(const struct call *call);
