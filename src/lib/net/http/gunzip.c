#include "lib/net/http/gunzip.h"

#include <stdlib.h>
#include <zlib.h>

#include "lib/base/buf.h"

enum { GZIP_ONLY = 16 }; /* added to zlib's window bits */

struct gunzip {
    z_stream stream;
    struct buf input;
    bool inside_member;
};

struct gunzip *gunzip_new(void) {
    struct gunzip *g = calloc(1, sizeof *g);
    if (!g || inflateInit2(&g->stream, MAX_WBITS + GZIP_ONLY) != Z_OK) {
        free(g);
        return NULL;
    }
    g->input = buf_with_limit(MIB);
    return g;
}

bool gunzip_add(struct gunzip *g, struct span compressed) {
    INVARIANT(g->stream.avail_in == 0);
    buf_clear(&g->input);
    buf_add(&g->input, compressed);
    g->stream.next_in = (Bytef *)g->input.data;
    g->stream.avail_in = (uInt)g->input.len;
    return !g->input.failed;
}

ssize_t gunzip_take(struct gunzip *g, char *into, size_t room) {
    z_stream *stream = &g->stream;
    stream->next_out = (Bytef *)into;
    stream->avail_out = (uInt)room;
    int result;
    do {
        g->inside_member |= stream->avail_in > 0;
        result = inflate(stream, Z_SYNC_FLUSH);
        if (result == Z_STREAM_END) { /* another member may follow */
            g->inside_member = false;
            result = inflateReset(stream);
        }
    } while (result == Z_OK && stream->avail_in && stream->avail_out);
    size_t count = room - stream->avail_out;
    return count || result == Z_OK || result == Z_BUF_ERROR ? (ssize_t)count : -1;
}

bool gunzip_is_whole(const struct gunzip *g) {
    return !g->inside_member;
}

void gunzip_free(struct gunzip *g) {
    if (!g)
        return;
    inflateEnd(&g->stream);
    buf_free(&g->input);
    free(g);
}
