/* fuzz.h: what the fuzzers share. Each is one program, on one thread. */
#pragma once
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lib/base/buf.h"

#define CHECK(condition)                                                                           \
    ((condition)                                                                                   \
         ? (void)0                                                                                 \
         : (fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #condition), abort()))

#define OUTPUT_MAX (4 * MIB)

static void fuzz(struct span input);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    fuzz((struct span){(const char *)data, size});
    return 0;
}

/* The input's first bytes choose settings. */
static inline unsigned take_byte(struct span *input) {
    unsigned byte = input->len ? (unsigned char)input->at[0] : 0;
    *input = span_after(*input, MIN(input->len, 1));
    return byte;
}

/* In an allocation of exactly its size, so that a read past its end is caught. */
static inline char *exact_copy(struct span bytes) {
    char *copy = malloc(MAX(bytes.len, 1));
    CHECK(copy);
    if (bytes.len)
        memcpy(copy, bytes.at, bytes.len);
    return copy;
}

static inline struct span take_piece(struct span *input, size_t most) {
    struct span piece = span_head(*input, most);
    *input = span_after(*input, piece.len);
    return piece;
}

/* The path of a file that holds these bytes, until the next call. */
static inline const char *as_file(struct span bytes) {
    static int fd = -1;
    static char path[32];
    if (fd < 0) {
        fd = memfd_create("input", 0);
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    }
    CHECK(ftruncate(fd, 0) == 0 && pwrite(fd, bytes.at, bytes.len, 0) == (ssize_t)bytes.len);
    return path;
}
