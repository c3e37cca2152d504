#include "lib/net/io/offload.h"

#include "lib/base/memory.h"

#define BYTES_MAX (256 * MIB)

struct crew {
    const char *name;
    size_t threads_max, offload_tasks_max;
    pthread_mutex_t lock;
    struct link queue;
    size_t threads, offload_tasks, bytes; /* offload tasks that are queued or running */
};

#define CREW(kind, ...)                                                                            \
    [kind] = {__VA_ARGS__, .lock = PTHREAD_MUTEX_INITIALIZER,                                      \
              .queue = {&crews[kind].queue, &crews[kind].queue}}
static struct crew crews[] = {
    CREW(OFFLOAD_TASK_COMPUTES, "pacer-offload", 4, 4096),
    CREW(OFFLOAD_TASK_READS, "pacer-reader", 4, 256),
};

static void leave_crew(struct offload_task *offload) {
    struct crew *crew = &crews[offload->kind];
    link_remove(&offload->queued);
    crew->offload_tasks--;
    crew->bytes -= offload->bytes;
    offload->stage = OFFLOAD_TASK_IDLE;
}

/* Entered and left with the lock held. */
static void run_offload_task(struct offload_task *offload) {
    struct crew *crew = &crews[offload->kind];
    offload->stage = OFFLOAD_TASK_RUNNING;
    pthread_mutex_unlock(&crew->lock);
    memory_forget();
    offload->work(offload);
    pthread_mutex_lock(&crew->lock);
    bool abandoned = offload->stage == OFFLOAD_TASK_ABANDONED;
    leave_crew(offload);
    if (!abandoned) {
        loop_send(offload->loop, &offload->report);
        return;
    }
    pthread_mutex_unlock(&crew->lock);
    offload->discard(offload);
    pthread_mutex_lock(&crew->lock);
}

static void *run_thread(void *context) {
    struct crew *crew = context;
    pthread_setname_np(pthread_self(), crew->name);
    pthread_mutex_lock(&crew->lock);
    for (struct link *link; (link = list_shift(&crew->queue));)
        run_offload_task(CONTAINER_OF(link, struct offload_task, queued));
    crew->threads--;
    pthread_mutex_unlock(&crew->lock);
    return NULL;
}

/* False if there is no thread at all. */
static bool add_thread(struct crew *crew) {
    pthread_t thread;
    if (crew->threads < crew->threads_max && pthread_create(&thread, NULL, run_thread, crew) == 0) {
        pthread_detach(thread);
        crew->threads++;
    }
    return crew->threads > 0;
}

static void report(struct task *task) {
    struct offload_task *offload = CONTAINER_OF(task, struct offload_task, report);
    offload->done = true;
    loop_post(offload->loop, offload->wake);
}

bool offload_start(struct offload_task *offload, struct loop *loop, struct task *wake) {
    struct crew *crew = &crews[offload->kind];
    offload->done = false;
    offload->report.run = report;
    offload->wake = wake;
    offload->loop = loop;
    pthread_mutex_lock(&crew->lock);
    bool has_room = !crew->offload_tasks || (crew->offload_tasks < crew->offload_tasks_max &&
                                             crew->bytes + offload->bytes <= BYTES_MAX);
    bool started = has_room && add_thread(crew);
    if (started) {
        offload->stage = OFFLOAD_TASK_QUEUED;
        crew->offload_tasks++;
        crew->bytes += offload->bytes;
        list_append(&crew->queue, &offload->queued);
    }
    pthread_mutex_unlock(&crew->lock);
    return started;
}

void offload_release(struct offload_task *offload) {
    if (!offload)
        return;
    struct crew *crew = &crews[offload->kind];
    pthread_mutex_lock(&crew->lock);
    bool running = offload->stage == OFFLOAD_TASK_RUNNING;
    if (running)
        offload->stage = OFFLOAD_TASK_ABANDONED;
    else if (offload->stage == OFFLOAD_TASK_QUEUED)
        leave_crew(offload);
    pthread_mutex_unlock(&crew->lock);
    if (running)
        return;
    if (offload->loop)
        loop_recall(offload->loop, &offload->report);
    offload->discard(offload);
}
