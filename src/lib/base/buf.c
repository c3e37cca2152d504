#include "lib/base/buf.h"

#include <errno.h>
#include <stdlib.h>

#include "lib/base/error.h"
#include "lib/base/memory.h"

enum { FIRST_CAPACITY = 256 };
#define KEPT_CAPACITY (256 * KIB)

char *buf_reserve(struct buf *b, size_t count) {
    if (b->failed || count > b->limit - b->len) {
        b->failed = true;
        return NULL;
    }
    if (b->data && count <= b->capacity - b->len)
        return b->data + b->len;
    size_t doubled = MIN(MAX(b->capacity * 2, (size_t)FIRST_CAPACITY), b->limit);
    size_t capacity = MAX(doubled, b->len + count);
    char *data = memory_noted(realloc(b->data, capacity + 1)); /* one more for buf_text's NUL */
    if (!data) {
        b->failed = true;
        return NULL;
    }
    b->data = data;
    b->capacity = capacity;
    return data + b->len;
}

void buf_add_int(struct buf *b, int64_t value) {
    char digits[20];
    char *end = digits + sizeof digits, *at = end;
    uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value;
    do {
        *--at = (char)('0' + rest % 10);
        rest /= 10;
    } while (rest);
    if (value < 0)
        *--at = '-';
    buf_add(b, span_between(at, end));
}

void buf_add_thousandths(struct buf *b, int64_t value) {
    int part = abs((int)(value % 1000));
    char decimals[] = {'.', (char)('0' + part / 100), (char)('0' + part / 10 % 10),
                       (char)('0' + part % 10)};
    if (value < 0 && value > -1000)
        buf_add_char(b, '-');
    buf_add_int(b, value / 1000);
    buf_add(b, (struct span){decimals, sizeof decimals});
}

void buf_vprintf(struct buf *b, const char *format, va_list arguments) {
    char small[256];
    va_list again;
    va_copy(again, arguments);
    int len = vsnprintf(small, sizeof small, format, arguments);
    if (len < 0) {
        b->failed = true;
    } else if ((size_t)len < sizeof small) {
        buf_add(b, (struct span){small, (size_t)len});
    } else {
        char *room = buf_reserve(b, (size_t)len);
        if (room)
            b->len += (size_t)vsnprintf(room, (size_t)len + 1, format, again);
    }
    va_end(again);
}

void buf_printf(struct buf *b, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(b, format, arguments);
    va_end(arguments);
}

const char *buf_text(struct buf *b) {
    if (!b->data)
        return "";
    b->data[b->len] = '\0';
    return b->data;
}

void buf_drop(struct buf *b, size_t count) {
    INVARIANT(count <= b->len);
    b->len -= count;
    if (b->len && count)
        memmove(b->data, b->data + count, b->len);
}

void buf_clear(struct buf *b) {
    if (b->capacity > KEPT_CAPACITY)
        buf_free(b);
    b->len = 0;
    b->failed = false;
}

void buf_free(struct buf *b) {
    free(b->data);
    *b = buf_with_limit(b->limit);
}

struct buf buf_take(struct buf *b) {
    struct buf taken = *b;
    *b = buf_with_limit(b->limit);
    return taken;
}

bool buf_add_stream(struct buf *b, FILE *file) {
    char block[16 * KIB];
    size_t count;
    while (!b->failed && (count = fread(block, 1, sizeof block, file)) > 0)
        buf_add(b, (struct span){block, count});
    errno = ferror(file) ? errno : !b->failed ? 0 : memory_lacked() ? ENOMEM : EFBIG;
    return errno == 0;
}

bool buf_add_file(struct buf *b, const char *path) {
    FILE *file = fopen(path, "rbe");
    if (!file)
        return false;
    int problem = buf_add_stream(b, file) ? 0 : errno;
    fclose(file);
    errno = problem;
    return problem == 0;
}

bool buf_read_file(struct buf *b, const char *path, struct error *error) {
    return buf_add_file(b, path) ||
           (errno == EFBIG ? FAIL(error, "%s is larger than %zu MiB", path, b->limit / MIB)
                           : FAIL(error, "cannot read %s: %s", path, strerror(errno)));
}
