#include "services/cluster/membership.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <unistd.h>

#include "lib/base/varint.h"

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
    struct buf path = buf_with_limit(PATH_MAX), content = buf_with_limit(KIB);
    buf_printf(&path, "%s/membership", data_dir);
    const char *name = buf_text(&path);
    bool loaded;
    if (buf_add_file(&content, name))
        loaded =
            decode(buf_span(&content), m) ||
            FAIL(error, "%s is damaged, or from a later version; delete it to join as a new node",
                 name);
    else
        loaded = errno == ENOENT ? make_new(data_dir, m, error)
                                 : FAIL(error, "cannot read %s: %s", name, strerror(errno));
    buf_free(&path);
    buf_free(&content);
    return loaded;
}

bool membership_save(const char *data_dir, const struct membership *m, struct error *error) {
    struct buf path = buf_with_limit(PATH_MAX), draft = path, content = buf_with_limit(KIB);
    buf_printf(&path, "%s/membership", data_dir);
    buf_printf(&draft, "%s.new", buf_text(&path));
    const uint64_t numbers[] = {FORM, m->node, (uint64_t)m->nodes, (uint64_t)m->secret_at};
    for (size_t i = 0; i < COUNT(numbers); i++)
        varint_add(&content, numbers[i]);
    buf_add(&content, (struct span){(const char *)m->secret.bytes, sizeof m->secret.bytes});
    int fd = open(buf_text(&draft), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool saved = (fd >= 0 && !content.failed &&
                  write(fd, content.data, content.len) == (ssize_t)content.len && fsync(fd) == 0 &&
                  rename(buf_text(&draft), buf_text(&path)) == 0) ||
                 FAIL(error, "cannot write %s: %s", buf_text(&path), strerror(errno));
    if (fd >= 0)
        close(fd);
    buf_free(&path);
    buf_free(&draft);
    buf_free(&content);
    return saved;
}
