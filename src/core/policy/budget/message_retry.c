#include "core/policy/budget/message_retry.h"

enum { RETRY_AFTER_MAX_MS = 300000, HTTP_GONE = 410 };
enum { TRIES = 12, FIRST_WAIT_MS = 1000, LONGEST_WAIT_MS = 3600000 };
enum { BAD_MESSAGE_TRIES = 3, ORDERED_FIRST_WAIT_MS = 500, ORDERED_LONGEST_WAIT_MS = 60000 };

static int64_t at_least_as_asked(const struct failed_try *try, int64_t wait_ms) {
    return MAX(wait_ms, MIN(try->retry_after_ms, RETRY_AFTER_MAX_MS));
}

int64_t message_retry_ms(const struct failed_try *try, double jitter) {
    if (try->status == HTTP_GONE || try->tries >= TRIES)
        return NONE;
    int64_t wait_ms = FIRST_WAIT_MS;
    for (int64_t i = 1; i < try->tries; i++)
        wait_ms = MIN(3 * wait_ms, LONGEST_WAIT_MS);
    return at_least_as_asked(try, (int64_t)((double)wait_ms * (0.75 + jitter / 2)));
}

/* Any other failure may pass, or be mended by a reload. */
static bool blames_message(int status) {
    return status == 400 || status == HTTP_GONE || status == 413 || status == 422;
}

int64_t ordered_message_retry_ms(const struct failed_try *try) {
    if (blames_message(try->status) && try->tries >= BAD_MESSAGE_TRIES)
        return NONE;
    int64_t wait_ms = (int64_t)ORDERED_FIRST_WAIT_MS << MIN(try->tries - 1, 10);
    return at_least_as_asked(try, MIN(wait_ms, ORDERED_LONGEST_WAIT_MS));
}
