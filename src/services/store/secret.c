#include "services/store/secret.h"

#include <errno.h>
#include <openssl/rand.h>

#include "lib/db/directory.h"

static bool write_file(const char *data_dir, const struct digest *secret) {
    return directory_write(data_dir, "secret", (struct span){(const char *)secret, sizeof *secret});
}

bool secret_load(const char *data_dir, struct digest *secret, struct error *error) {
    struct buf content = buf_with_limit(KIB);
    bool loaded;
    if (!directory_read(data_dir, "secret", &content))
        loaded = (errno == ENOENT && RAND_bytes(secret->bytes, sizeof secret->bytes) == 1 &&
                  write_file(data_dir, secret)) ||
                 FAIL(error, "cannot use %s/secret: %s", data_dir, strerror(errno));
    else if ((loaded = content.len == sizeof secret->bytes))
        memcpy(secret->bytes, content.data, content.len);
    else
        error_format(error, "%s/secret is damaged; delete it to have a new one made", data_dir);
    buf_free(&content);
    return loaded;
}

bool secret_save(const char *data_dir, const struct digest *secret, struct error *error) {
    return write_file(data_dir, secret) ||
           FAIL(error, "cannot write %s/secret: %s", data_dir, strerror(errno));
}
