#include "steering.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static struct steering unsteered;
struct steering *steering = &unsteered;

__attribute__((constructor)) static void start_steering(void) {
    memory_hook_libraries();
    system_hook_libraries();
    const char *path = getenv("PACER_STEERING");
    INVARIANT(path);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    INVARIANT(fd >= 0 && lseek(fd, 0, SEEK_END) == sizeof *steering);
    steering = mmap(NULL, sizeof *steering, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    INVARIANT(steering != MAP_FAILED);
    close(fd);
}
