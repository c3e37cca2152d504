#include "features/whatif/clients.h"

#include <math.h>

#include "lib/base/clock.h"

enum { FOLLOWS_MS = 20, RETURNS_MS = 1000, CONTROL_SHIFT_MS = 137, CALLS_ENOUGH = 20 };
/* Of the calls that chance does not explain, those that must follow another. */
#define FOLLOWED_MIN 0.7
#define ON_BEAT_MIN 0.5
#define BY_CHANCE_MAX 0.8
/* The square of the gaps' deviation over their mean; 1 for calls that come at random. */
#define BUNCHED_MIN 2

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
    double duration = (double)(ended_at - arrived_at);
    caller->first_at = caller->calls++ ? caller->first_at : arrived_at;
    caller->last_at = arrived_at;
    caller->gap_squares += gap * gap;
    caller->durations += duration;
    caller->duration_squares += duration * duration;
    caller->followed += clients_take(&caller->clients, arrived_at, ended_at).follows;
    caller->followed_by_chance +=
        clients_take(&caller->control, arrived_at, clock_after_ms(ended_at, CONTROL_SHIFT_MS))
            .follows;
    int64_t beat = (int64_t)fmin(gap, caller->last_gap); /* a caller may leave some out */
    caller->last_gap = gap;
    caller->followed_on_beat += clients_take(&caller->on_beat, arrived_at, ended_at + beat).follows;
}

/* Calls that a timer sends may seem to follow each other, if they all take as long, or if they
 * would still do so a beat later. Clients of such calls stay in step, so theirs come in bunches. */
static bool may_be_timed(const struct caller_record *caller) {
    double span = (double)(caller->last_at - caller->first_at),
           mean = caller->durations / caller->calls;
    double deviation = sqrt(fmax(caller->duration_squares / caller->calls - mean * mean, 0));
    double chance = caller->followed_by_chance;
    bool keeps_beat = caller->followed_on_beat - chance > ON_BEAT_MIN * (caller->followed - chance);
    return (deviation < FOLLOWS_MS * NS_PER_MS || keeps_beat) &&
           caller->gap_squares * (caller->calls - 1) < (1 + BUNCHED_MIN) * span * span;
}

bool caller_is_closed_loop(const struct caller_record *caller) {
    double chance = caller->followed_by_chance;
    return caller->calls >= CALLS_ENOUGH && chance <= BY_CHANCE_MAX * caller->calls &&
           caller->followed - chance >= FOLLOWED_MIN * (caller->calls - chance) &&
           !may_be_timed(caller);
}
