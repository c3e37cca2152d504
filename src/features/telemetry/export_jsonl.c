/* The exporter that writes one trace a line, to a file, a pipe or stdout. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/trace/form.h"
#include "core/trace/record.h"
#include "features/telemetry/export.h"

#define TEXT_ENOUGH (256 * KIB)
#define TEXT_LIMIT (8 * MIB)
#define PIPE_WAIT_NS (10 * NS_PER_MS)
#define FAILURE_WAIT_NS NS_PER_S

struct jsonl {
    struct exporter exporter;
    bool is_open, is_regular;
    bool in_mid_line; /* where the destination ends */
    int fd;
    struct buf text; /* a line for each trace that is next in the export queue */
    size_t written;  /* of `text` */
};

static bool is_stdout(const char *path) {
    return strcmp(path, "-") == 0;
}

/* O_NONBLOCK, as opening a named pipe would wait for its reader. */
static int open_path(const char *path) {
    return open(path, O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | O_CLOEXEC | O_NOCTTY, 0600);
}

static bool check(const struct config *config, struct error *error) {
    const char *path = config->export.jsonl;
    struct stat found;
    if (is_stdout(path) || (stat(path, &found) == 0 && S_ISFIFO(found.st_mode)))
        return true;
    int fd = open_path(path);
    if (fd < 0)
        return FAIL(error, "export.jsonl: cannot open %s: %s", path, strerror(errno));
    close(fd);
    return true;
}

/* As after a crash or a full disk. */
static bool ends_in_mid_line(const char *path, off_t size) {
    char last = '\n';
    int fd = size ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    bool was_read = fd >= 0 && pread(fd, &last, 1, size - 1) == 1;
    if (fd >= 0)
        close(fd);
    return was_read && last != '\n';
}

static bool open_destination(struct jsonl *j) {
    const char *path = j->exporter.config->export.jsonl;
    struct stat found;
    j->fd = is_stdout(path) ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0) : open_path(path);
    j->is_open = j->fd >= 0;
    j->is_regular = j->is_open && fstat(j->fd, &found) == 0 && S_ISREG(found.st_mode);
    if (j->is_regular && !is_stdout(path))
        j->in_mid_line = ends_in_mid_line(path, found.st_size);
    return j->is_open;
}

/* A line that was cut short is written again whole, as its trace has not been passed. */
static void reset(struct exporter *exporter) {
    struct jsonl *j = CONTAINER_OF(exporter, struct jsonl, exporter);
    if (j->is_open)
        close(j->fd);
    j->is_open = false;
    buf_free(&j->text);
    j->written = 0;
}

/* False if no trace is waiting. */
static bool fill(struct jsonl *j) {
    const struct batch_item *items;
    size_t count = export_queue_peek(j->exporter.queue, &items);
    struct record record;
    j->text.limit = TEXT_LIMIT;
    j->text.len = j->written = 0;
    for (size_t i = 0; i < count && j->text.len < TEXT_ENOUGH; i++) {
        INVARIANT(record_decode(&record, items[i].id, items[i].record));
        form_add_trace(&j->text, &record.trace);
        buf_add_char(&j->text, '\n');
    }
    if (count == 0)
        buf_free(&j->text);
    return count > 0;
}

/* Stdout is shared, so it cannot be made non-blocking. But a pipe that is ready takes PIPE_BUF
 * bytes at once, and whole lines keep the log's from landing inside them. */
static ssize_t write_ready(const struct jsonl *j, struct span bytes) {
    if (j->is_regular)
        return write(j->fd, bytes.at, bytes.len);
    if (poll(&(struct pollfd){j->fd, POLLOUT, 0}, 1, 0) != 1) {
        errno = EAGAIN;
        return -1;
    }
    bytes = span_head(bytes, PIPE_BUF);
    const char *end = memrchr(bytes.at, '\n', bytes.len);
    return write(j->fd, bytes.at, end ? (size_t)(end + 1 - bytes.at) : bytes.len);
}

/* On failure errno says why. */
static bool write_some(struct jsonl *j) {
    bool starts_line = j->written == 0 || j->text.data[j->written - 1] == '\n';
    bool mends = j->in_mid_line && starts_line;
    struct span bytes = mends ? SPAN("\n") : span_after(buf_span(&j->text), j->written);
    ssize_t taken = write_ready(j, bytes);
    if (taken <= 0)
        return false;
    j->in_mid_line = bytes.at[taken - 1] != '\n';
    if (mends)
        return true;
    size_t lines = 0;
    for (ssize_t i = 0; i < taken; i++)
        lines += bytes.at[i] == '\n';
    j->written += (size_t)taken;
    export_queue_pass(j->exporter.queue, lines, true);
    return true;
}

static int64_t fail(struct jsonl *j, int cause) {
    struct error failure;
    error_format(&failure, "cannot write to %s, so traces wait in memory while they fit: %s",
                 j->exporter.config->export.jsonl, strerror(cause));
    exporter_note(&j->exporter, failure.message);
    reset(&j->exporter);
    return clock_now() + FAILURE_WAIT_NS;
}

static int64_t advance(struct exporter *exporter) {
    struct jsonl *j = CONTAINER_OF(exporter, struct jsonl, exporter);
    if (j->written == j->text.len && !fill(j))
        return 0;
    if (j->text.failed)
        return fail(j, ENOMEM);
    if (!j->is_open && !open_destination(j))
        return fail(j, errno);
    while (j->written < j->text.len)
        if (!write_some(j))
            return errno == EAGAIN || errno == EINTR ? clock_now() + PIPE_WAIT_NS : fail(j, errno);
    exporter_note(exporter, NULL);
    bool was_full = j->text.len >= TEXT_ENOUGH;
    return clock_now() + (was_full || exporter->background.stop_asked_at ? 0 : EXPORT_EVERY_NS);
}

const struct exporter_kind jsonl_exporter = {"pacer-jsonl", sizeof(struct jsonl), check, reset,
                                             .advance = advance};
