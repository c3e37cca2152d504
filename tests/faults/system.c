/* Short reads and writes, a full disk, and a clock that jumps. */
#include <errno.h>
#include <pthread.h>
#include <sqlite3.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/base/clock.h"
#include "lib/base/random.h"
#include "steering.h"

/* How many of `size` bytes may move. 0, with errno set, for none yet. */
static size_t allowed(size_t size, int delay) {
    static _Thread_local struct random random;
    size_t most = (size_t)steering->io_bytes;
    if (!most)
        return size;
    size_t count = random_next(&random) % (most + 1);
    steering->io_cuts += count < size;
    errno = delay;
    return MIN(count, size);
}

WRAPPED(ssize_t, send, int fd, const void *bytes, size_t size, int flags) {
    size_t count = allowed(size, EAGAIN);
    return size && !count ? -1 : __real_send(fd, bytes, count, flags);
}

WRAPPED(ssize_t, sendmsg, int fd, const struct msghdr *message, int flags) {
    for (size_t i = 0; steering->io_bytes && i < message->msg_iovlen; i++)
        if (message->msg_iov[i].iov_len)
            return __wrap_send(fd, message->msg_iov[i].iov_base, message->msg_iov[i].iov_len,
                               flags);
    return __real_sendmsg(fd, message, flags);
}

WRAPPED(ssize_t, recv, int fd, void *into, size_t room, int flags) {
    size_t count = allowed(room, EINTR);
    return room && !count ? -1 : __real_recv(fd, into, count, flags);
}

static ssize_t no_space(void) {
    errno = ENOSPC;
    return -1;
}

WRAPPED(ssize_t, write, int fd, const void *bytes, size_t size) {
    struct stat file;
    if (fstat(fd, &file) != 0 || !S_ISREG(file.st_mode))
        return __real_write(fd, bytes, size);
    size_t count = allowed(size, 0);
    return steering->disk_full ? no_space() : __real_write(fd, bytes, count ? count : size);
}

static ssize_t sqlite_write(int fd, const void *bytes, size_t size, off_t offset) {
    return steering->disk_full ? no_space() : pwrite(fd, bytes, size, offset);
}

void system_hook_libraries(void) {
    sqlite3_vfs *vfs = sqlite3_vfs_find(NULL);
    const char *name = vfs->xGetSystemCall(vfs, "pwrite64") ? "pwrite64" : "pwrite";
    INVARIANT(vfs->xSetSystemCall(vfs, name, (sqlite3_syscall_ptr)sqlite_write) == SQLITE_OK);
}

WRAPPED(int, clock_gettime, clockid_t which, struct timespec *now) {
    int result = __real_clock_gettime(which, now);
    if (which == CLOCK_REALTIME)
        now->tv_sec += steering->wall_shift_s;
    if (which == CLOCK_REALTIME || which == CLOCK_BOOTTIME)
        now->tv_sec += steering->uptime_shift_s;
    return result;
}

/* pacer's timed waits are all on the monotonic clock. */
WRAPPED(int, pthread_cond_timedwait, pthread_cond_t *condition, pthread_mutex_t *mutex,
        const struct timespec *until) {
    int64_t at = clock_now() + 5 * NS_PER_MS;
    struct timespec soon = {at / NS_PER_S, at % NS_PER_S};
    return __real_pthread_cond_timedwait(condition, mutex, steering->haste ? &soon : until);
}
