#include "lib/base/log.h"

#include <stdatomic.h>
#include <stdio.h>

#include "lib/base/text.h"
#include "lib/base/thread.h"

#define QUEUE_LIMIT (256 * KIB)

/* The log never allocates, as it has to tell of a lack of memory too. */
static char queues[2][QUEUE_LIMIT];

static struct buf buf_in(char *bytes, size_t size) {
    return (struct buf){.data = bytes, .capacity = size - 1, .limit = size - 1};
}

static struct {
    pthread_mutex_t lock;
    struct thread thread;
    bool running;
    struct buf queue;
    size_t dropped;
} writer = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void put(struct span lines) {
    fwrite(lines.at, 1, lines.len, stderr);
}

static void *write_queued(void *unused) {
    (void)unused;
    for (bool running = true; running;) {
        running = thread_sleep(&writer.thread, NEVER);
        pthread_mutex_lock(&writer.lock);
        struct buf lines = writer.queue;
        writer.queue = buf_in(queues[lines.data == queues[0]], QUEUE_LIMIT);
        size_t dropped = writer.dropped;
        writer.dropped = 0;

        pthread_mutex_unlock(&writer.lock);
        put(buf_span(&lines));
        if (dropped)
            fprintf(stderr, "warning: %zu log lines were dropped: stderr is too slow\n", dropped);
    }
    return NULL;
}

static void deliver(struct span line) {
    pthread_mutex_lock(&writer.lock);
    bool queued = writer.running;
    if (queued) {
        buf_add(&writer.queue, line);
        writer.dropped += writer.queue.failed;
        thread_wake(&writer.thread);
    }
    pthread_mutex_unlock(&writer.lock);
    if (!queued)
        put(line);
}

void log_line(enum log_level level, const char *format, ...) {
    static const char *const prefixes[] = {"", "warning: ", "error: "};
    char message[1024], escaped[8 * sizeof message], time[CLOCK_TEXT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    clock_format(clock_system_us(), time);

    struct buf line = buf_in(escaped, sizeof escaped);
    buf_printf(&line, "%s %s", time, prefixes[level]);
    text_add_printable(&line, span_of(message));
    buf_add_char(&line, '\n');
    deliver(buf_span(&line));
}

bool log_is_due(_Atomic int64_t *last) {
    int64_t now = clock_now(), before = atomic_load(last);
    return (before == 0 || now - before >= 10 * NS_PER_S) &&
           atomic_compare_exchange_strong(last, &before, now);
}

void log_start_writer(void) {
    pthread_mutex_lock(&writer.lock);
    writer.queue = buf_in(queues[0], QUEUE_LIMIT);
    writer.running =
        thread_start(&writer.thread, "pacer-log", write_queued, NULL, &(struct error){0});
    pthread_mutex_unlock(&writer.lock);
}

void log_stop_writer(void) {
    pthread_mutex_lock(&writer.lock);
    writer.running = false;
    pthread_mutex_unlock(&writer.lock);
    thread_stop(&writer.thread);
}
