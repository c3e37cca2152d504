#include "lib/json/values.h"

#include <math.h>

#include "lib/base/clock.h"

json_t *json_real_or_null(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *json_integer_or_null(int64_t value) {
    return value == NONE ? json_null() : json_integer(value);
}

json_t *json_rounded(double value, int decimals) {
    double scale = pow(10, decimals), rounded = round(value * scale) / scale;
    if (!isfinite(rounded))
        return json_null();
    return rounded == floor(rounded) && fabs(rounded) < 1e15 ? json_integer((json_int_t)rounded)
                                                             : json_real(rounded);
}

json_t *json_time(int64_t unix_us) {
    char text[CLOCK_TEXT_SIZE];
    clock_format(unix_us, text);
    return json_string(text);
}

static int add_bytes(const char *bytes, size_t len, void *out) {
    buf_add(out, (struct span){bytes, len});
    return 0;
}

void json_add(struct buf *out, const json_t *value, size_t flags) {
    out->failed |= json_dump_callback(value, add_bytes, out, flags | JSON_REAL_PRECISION(12)) != 0;
}

void json_add_and_free(struct buf *out, json_t *value) {
    json_add(out, value, JSON_COMPACT | JSON_ENSURE_ASCII);
    json_decref(value);
}
