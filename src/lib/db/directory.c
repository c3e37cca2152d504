#include "lib/db/directory.h"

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
    if (take_lock(fd, path, error)) {
        (void)!ftruncate(fd, 0);
        return fd;
    }
    close(fd);
    return -1;
}

void directory_mark_shared(int lock_fd) {
    dprintf(lock_fd, "postgres\n");
}

enum directory_holder directory_holder(const char *path) {
    char lock_path[PATH_MAX], first;
    snprintf(lock_path, sizeof lock_path, "%s/lock", path);
    int fd = open(lock_path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return HELD_BY_NONE;
    bool is_held = flock(fd, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    bool is_marked = read(fd, &first, 1) == 1;
    close(fd);
    return !is_held ? HELD_BY_NONE : is_marked ? HELD_BY_NODE : HELD_WITH_FILES;
}

bool directory_has(const char *path, const char *file) {
    char file_path[PATH_MAX];
    snprintf(file_path, sizeof file_path, "%s/%s", path, file);
    return access(file_path, F_OK) == 0;
}

bool directory_read(const char *path, const char *file, struct buf *content) {
    char file_path[PATH_MAX];
    snprintf(file_path, sizeof file_path, "%s/%s", path, file);
    return buf_add_file(content, file_path);
}

bool directory_write(const char *path, const char *file, struct span content) {
    char file_path[PATH_MAX], draft[PATH_MAX + 4];
    snprintf(file_path, sizeof file_path, "%s/%s", path, file);
    snprintf(draft, sizeof draft, "%s.new", file_path);
    int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return false;
    bool written = write(fd, content.at, content.len) == (ssize_t)content.len && fsync(fd) == 0;
    close(fd);
    return written && rename(draft, file_path) == 0;
}
