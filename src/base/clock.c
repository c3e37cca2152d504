#include "base/clock.h"

#include <stdio.h>
#include <time.h>

static int64_t read_ns(clockid_t which) {
    struct timespec now;
    clock_gettime(which, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

int64_t clock_now(void) {
    return read_ns(CLOCK_MONOTONIC);
}

int64_t clock_unix_us(void) {
    return read_ns(CLOCK_REALTIME) / NS_PER_US;
}

void clock_format(int64_t unix_us, char out[CLOCK_TEXT_SIZE]) {
    time_t seconds = unix_us / 1000000;
    struct tm parts = {0};
    gmtime_r(&seconds, &parts);
    size_t len = strftime(out, CLOCK_TEXT_SIZE, "%Y-%m-%dT%H:%M:%S", &parts);
    snprintf(out + len, CLOCK_TEXT_SIZE - len, ".%03dZ", (int)(unix_us / 1000 % 1000));
}
