#include "lib/net/io/offload.h"

#include "lib/base/memory.h"

#define BYTES_MAX (256 * MIB)

struct thread_pool {
    const char *name;
    size_t threads_max, tasks_max;
    pthread_mutex_t lock;
    struct link queue;
    size_t threads, tasks, bytes; /* tasks that are queued or running */
};

#define POOL(kind, ...)                                                                            \
    [kind] = {__VA_ARGS__, .lock = PTHREAD_MUTEX_INITIALIZER,                                      \
              .queue = {&pools[kind].queue, &pools[kind].queue}}
static struct thread_pool pools[] = {
    POOL(OFFLOAD_TASK_COMPUTES, "pacer-offload", 4, 4096),
    POOL(OFFLOAD_TASK_READS, "pacer-reader", 4, 256),
};

static void leave_pool(struct offload_task *offload) {
    struct thread_pool *pool = &pools[offload->kind];
    link_remove(&offload->queued);
    pool->tasks--;
    pool->bytes -= offload->bytes;
    offload->stage = OFFLOAD_IDLE;
}

/* Entered and left with the lock held. */
static void run_task(struct offload_task *offload) {
    struct thread_pool *pool = &pools[offload->kind];
    offload->stage = OFFLOAD_RUNNING;
    pthread_mutex_unlock(&pool->lock);
    memory_forget();
    offload->work(offload);
    pthread_mutex_lock(&pool->lock);
    bool abandoned = offload->stage == OFFLOAD_ABANDONED;
    leave_pool(offload);
    if (!abandoned) {
        loop_send(offload->loop, &offload->report);
        return;
    }
    pthread_mutex_unlock(&pool->lock);
    offload->discard(offload);
    pthread_mutex_lock(&pool->lock);
}

static void *run_thread(void *context) {
    struct thread_pool *pool = context;
    pthread_setname_np(pthread_self(), pool->name);
    pthread_mutex_lock(&pool->lock);
    for (struct link *link; (link = list_shift(&pool->queue));)
        run_task(CONTAINER_OF(link, struct offload_task, queued));
    pool->threads--;
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

/* False if there is no thread at all. */
static bool add_thread(struct thread_pool *pool) {
    pthread_t thread;
    if (pool->threads < pool->threads_max && pthread_create(&thread, NULL, run_thread, pool) == 0) {
        pthread_detach(thread);
        pool->threads++;
    }
    return pool->threads > 0;
}

static void report(struct task *task) {
    struct offload_task *offload = CONTAINER_OF(task, struct offload_task, report);
    offload->done = true;
    loop_post(offload->loop, offload->wake);
}

bool offload_start(struct offload_task *offload, struct loop *loop, struct task *wake) {
    struct thread_pool *pool = &pools[offload->kind];
    offload->done = false;
    offload->report.run = report;
    offload->wake = wake;
    offload->loop = loop;
    pthread_mutex_lock(&pool->lock);
    bool has_room = !pool->tasks ||
                    (pool->tasks < pool->tasks_max && pool->bytes + offload->bytes <= BYTES_MAX);
    bool started = has_room && add_thread(pool);
    if (started) {
        offload->stage = OFFLOAD_QUEUED;
        pool->tasks++;
        pool->bytes += offload->bytes;
        list_append(&pool->queue, &offload->queued);
    }
    pthread_mutex_unlock(&pool->lock);
    return started;
}

void offload_release(struct offload_task *offload) {
    if (!offload)
        return;
    struct thread_pool *pool = &pools[offload->kind];
    pthread_mutex_lock(&pool->lock);
    bool running = offload->stage == OFFLOAD_RUNNING;
    if (running)
        offload->stage = OFFLOAD_ABANDONED;
    else if (offload->stage == OFFLOAD_QUEUED)
        leave_pool(offload);
    pthread_mutex_unlock(&pool->lock);
    if (running)
        return;
    if (offload->loop)
        loop_recall(offload->loop, &offload->report);
    offload->discard(offload);
}
