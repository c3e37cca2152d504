#include "net/offload.h"

enum { THREADS_MAX = 4, CHORES_MAX = 4096 };
#define BYTES_MAX (256 * MIB)

static struct {
    pthread_mutex_t lock;
    struct link queue;
    size_t threads, chores, bytes; /* chores that are queued or running */
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER, .queue = {&pool.queue, &pool.queue}};

static void leave_pool(struct chore *chore) {
    link_remove(&chore->queued);
    pool.chores--;
    pool.bytes -= chore->bytes;
    chore->stage = CHORE_IDLE;
}

/* Entered and left with the lock held. */
static void run_chore(struct chore *chore) {
    chore->stage = CHORE_RUNNING;
    pthread_mutex_unlock(&pool.lock);
    chore->work(chore);
    pthread_mutex_lock(&pool.lock);
    bool abandoned = chore->stage == CHORE_ABANDONED;
    leave_pool(chore);
    if (!abandoned) {
        loop_send(chore->loop, &chore->report);
        return;
    }
    pthread_mutex_unlock(&pool.lock);
    chore->discard(chore);
    pthread_mutex_lock(&pool.lock);
}

static void *run_thread(void *unused) {
    pthread_setname_np(pthread_self(), "pacer-offload");
    pthread_mutex_lock(&pool.lock);
    for (struct link *link; (link = list_shift(&pool.queue));)
        run_chore(CONTAINER_OF(link, struct chore, queued));
    pool.threads--;
    pthread_mutex_unlock(&pool.lock);
    return unused;
}

/* False if there is no thread at all. */
static bool add_thread(void) {
    pthread_t thread;
    if (pool.threads < THREADS_MAX && pthread_create(&thread, NULL, run_thread, NULL) == 0) {
        pthread_detach(thread);
        pool.threads++;
    }
    return pool.threads > 0;
}

static void report(struct task *task) {
    struct chore *chore = CONTAINER_OF(task, struct chore, report);
    chore->done = true;
    loop_post(chore->loop, chore->wake);
}

bool offload_start(struct chore *chore, struct loop *loop, struct task *wake) {
    chore->done = false;
    chore->report.run = report;
    chore->wake = wake;
    chore->loop = loop;
    pthread_mutex_lock(&pool.lock);
    bool has_room =
        !pool.chores || (pool.chores < CHORES_MAX && pool.bytes + chore->bytes <= BYTES_MAX);
    bool started = has_room && add_thread();
    if (started) {
        chore->stage = CHORE_QUEUED;
        pool.chores++;
        pool.bytes += chore->bytes;
        list_append(&pool.queue, &chore->queued);
    }
    pthread_mutex_unlock(&pool.lock);
    return started;
}

void offload_release(struct chore *chore) {
    if (!chore)
        return;
    pthread_mutex_lock(&pool.lock);
    bool running = chore->stage == CHORE_RUNNING;
    if (running)
        chore->stage = CHORE_ABANDONED;
    else if (chore->stage == CHORE_QUEUED)
        leave_pool(chore);
    pthread_mutex_unlock(&pool.lock);
    if (running)
        return;
    if (chore->loop)
        loop_recall(chore->loop, &chore->report);
    chore->discard(chore);
}
