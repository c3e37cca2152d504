#include "features/whatif/clients.h"

#include "lib/base/clock.h"

enum { FOLLOWS_MS = 20, RETURNS_MS = 1000, CONTROL_SHIFT_MS = 137, CALLS_ENOUGH = 20 };
/* Of the calls that chance does not explain, those that must follow another. */
#define FOLLOWED_MIN 0.7
#define BY_CHANCE_MAX 0.8
/* The square of the gaps' deviation over their mean. Calls that a timer sends may seem to follow.
 */
#define IRREGULARITY_MIN 0.05

struct client_turn clients_take(struct clients *clients, int64_t arrived_at, int64_t ended_at) {
    int64_t *ends = clients->ends;
    for (; clients->count && clock_after_ms(ends[clients->count - 1], FOLLOWS_MS) < arrived_at;
         clients->left++)
        clients->left_at = ends[--clients->count];
    if (arrived_at > clock_after_ms(clients->left_at, RETURNS_MS))
        clients->left = 0;
    /* A client may read the last token a moment before pacer has ended the call. */
    bool follows = clients->count && ends[clients->count - 1] <= arrived_at + NS_PER_MS;
    bool returns = !follows && clients->left > 0 && clients->count > 0;
    clients->left -= returns;
    clients->count -= follows || clients->count == CLIENTS_MAX;
    size_t place = clients->count++;
    for (; place && ends[place - 1] < ended_at; place--)
        ends[place] = ends[place - 1];
    ends[place] = ended_at;
    return (struct client_turn){clients->count, follows, !follows && !returns};
}

void caller_record_add(struct caller_record *caller, int64_t arrived_at, int64_t ended_at) {
    double gap = caller->calls ? (double)(arrived_at - caller->last_at) : 0;
    caller->first_at = caller->calls++ ? caller->first_at : arrived_at;
    caller->last_at = arrived_at;
    caller->gap_squares += gap * gap;
    caller->followed += clients_take(&caller->clients, arrived_at, ended_at).follows;
    caller->followed_by_chance +=
        clients_take(&caller->control, arrived_at, clock_after_ms(ended_at, CONTROL_SHIFT_MS))
            .follows;
}

bool caller_is_closed_loop(const struct caller_record *caller) {
    double span = (double)(caller->last_at - caller->first_at), chance = caller->followed_by_chance;
    return caller->calls >= CALLS_ENOUGH && chance <= BY_CHANCE_MAX * caller->calls &&
           caller->followed - chance >= FOLLOWED_MIN * (caller->calls - chance) &&
           caller->gap_squares * (caller->calls - 1) > (1 + IRREGULARITY_MIN) * span * span;
}
