#include "services/store/secret.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <unistd.h>

#include "lib/base/buf.h"

/* Under another name first, so that a crash cannot leave half a key. */
static bool write_file(const char *path, const struct digest *secret) {
    struct buf draft = buf_with_limit(PATH_MAX);
    buf_printf(&draft, "%s.new", path);
    int fd = open(buf_text(&draft), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool written = fd >= 0 &&
                   write(fd, secret->bytes, sizeof secret->bytes) == sizeof secret->bytes &&
                   fsync(fd) == 0 && rename(buf_text(&draft), path) == 0;
    int problem = errno;
    if (fd >= 0)
        close(fd);
    buf_free(&draft);
    errno = problem;
    return written;
}

bool secret_load(const char *data_dir, struct digest *secret, struct error *error) {
    struct buf path = buf_with_limit(PATH_MAX), content = buf_with_limit(KIB);
    buf_printf(&path, "%s/secret", data_dir);
    const char *name = buf_text(&path);
    bool loaded;
    if (!buf_add_file(&content, name))
        loaded = (errno == ENOENT && RAND_bytes(secret->bytes, sizeof secret->bytes) == 1 &&
                  write_file(name, secret)) ||
                 FAIL(error, "cannot use %s: %s", name, strerror(errno));
    else if ((loaded = content.len == sizeof secret->bytes))
        memcpy(secret->bytes, content.data, content.len);
    else
        error_format(error, "%s is damaged; delete it to have a new one made", name);
    buf_free(&path);
    buf_free(&content);
    return loaded;
}

bool secret_save(const char *data_dir, const struct digest *secret, struct error *error) {
    struct buf path = buf_with_limit(PATH_MAX);
    buf_printf(&path, "%s/secret", data_dir);
    bool saved = write_file(buf_text(&path), secret) ||
                 FAIL(error, "cannot write %s: %s", buf_text(&path), strerror(errno));
    buf_free(&path);
    return saved;
}
