#include "services/cluster/membership.h"

#include <errno.h>
#include <openssl/rand.h>

#include "lib/base/varint.h"
#include "lib/db/directory.h"

enum { FORM = 1, NODES_BELIEVED = 100000 };

static bool decode(struct span bytes, struct membership *m) {
    uint64_t form, nodes, secret_at;
    if (!varint_take(&bytes, &form) || form != FORM || !varint_take(&bytes, &m->node) ||
        !varint_take(&bytes, &nodes) || nodes > NODES_BELIEVED ||
        !varint_take(&bytes, &secret_at) || bytes.len != sizeof m->secret.bytes)
        return false;
    m->nodes = (int64_t)nodes;
    m->secret_at = (int64_t)secret_at;
    memcpy(m->secret.bytes, bytes.at, bytes.len);
    return true;
}

static bool make_new(const char *data_dir, struct membership *m, struct error *error) {
    *m = (struct membership){0};
    return (RAND_bytes((unsigned char *)&m->node, sizeof m->node) == 1 ||
            FAIL(error, "cannot get random bytes")) &&
           membership_save(data_dir, m, error);
}

bool membership_load(const char *data_dir, struct membership *m, struct error *error) {
    struct buf content = buf_with_limit(KIB);
    bool loaded;
    if (directory_read(data_dir, "membership", &content))
        loaded = decode(buf_span(&content), m) || FAIL(error,
                                                       "%s/membership is damaged, or from a later "
                                                       "version; delete it to join as a new node",
                                                       data_dir);
    else
        loaded = errno == ENOENT
                     ? make_new(data_dir, m, error)
                     : FAIL(error, "cannot read %s/membership: %s", data_dir, strerror(errno));
    buf_free(&content);
    return loaded;
}

bool membership_save(const char *data_dir, const struct membership *m, struct error *error) {
    struct buf content = buf_with_limit(KIB);
    const uint64_t numbers[] = {FORM, m->node, (uint64_t)m->nodes, (uint64_t)m->secret_at};
    for (size_t i = 0; i < COUNT(numbers); i++)
        varint_add(&content, numbers[i]);
    buf_add(&content, (struct span){(const char *)m->secret.bytes, sizeof m->secret.bytes});
    bool saved = (!content.failed && directory_write(data_dir, "membership", buf_span(&content))) ||
                 FAIL(error, "cannot write %s/membership: %s", data_dir, strerror(errno));
    buf_free(&content);
    return saved;
}
