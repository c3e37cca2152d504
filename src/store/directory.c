#include "store/directory.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static bool make_directories(char *path) {
    for (char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(path, 0700) != 0 && errno != EEXIST)
            return false;
        *slash = '/';
    }
    return true;
}

static bool take_lock(int fd, const char *path, struct error *error) {
    if (flock(fd, LOCK_EX | LOCK_NB) == 0)
        return true;
    if (errno == EWOULDBLOCK)
        return FAIL(error,
                    "the data directory %s is in use by another pacer; stop that one, or give "
                    "this one its own with --data-dir",
                    path);
    return FAIL(error, "cannot lock the data directory %s: %s", path, strerror(errno));
}

int directory_claim(const char *path, struct error *error) {
    char lock_path[PATH_MAX];
    int fd = -1;
    errno = *path ? ENAMETOOLONG : ENOENT;
    if (*path && snprintf(lock_path, sizeof lock_path, "%s/lock", path) < (int)sizeof lock_path &&
        make_directories(lock_path))
        fd = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0) {
        error_format(error, "cannot use %s as the data directory: %s", path, strerror(errno));
        return -1;
    }
    if (take_lock(fd, path, error))
        return fd;
    close(fd);
    return -1;
}
