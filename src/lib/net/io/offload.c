#include "lib/net/io/offload.h"

#include "lib/base/memory.h"

#define BYTES_MAX (256 * MIB)

struct crew {
    const char *name;
    size_t threads_max, chores_max;
    pthread_mutex_t lock;
    struct link queue;
    size_t threads, chores, bytes; /* chores that are queued or running */
};

#define CREW(kind, ...)                                                                            \
    [kind] = {__VA_ARGS__, .lock = PTHREAD_MUTEX_INITIALIZER,                                      \
              .queue = {&crews[kind].queue, &crews[kind].queue}}
static struct crew crews[] = {
    CREW(CHORE_COMPUTES, "pacer-offload", 4, 4096),
    CREW(CHORE_READS, "pacer-reader", 4, 256),
};

static void leave_crew(struct chore *chore) {
    struct crew *crew = &crews[chore->kind];
    link_remove(&chore->queued);
    crew->chores--;
    crew->bytes -= chore->bytes;
    chore->stage = CHORE_IDLE;
}

/* Entered and left with the lock held. */
static void run_chore(struct chore *chore) {
    struct crew *crew = &crews[chore->kind];
    chore->stage = CHORE_RUNNING;
    pthread_mutex_unlock(&crew->lock);
    memory_forget();
    chore->work(chore);
    pthread_mutex_lock(&crew->lock);
    bool abandoned = chore->stage == CHORE_ABANDONED;
    leave_crew(chore);
    if (!abandoned) {
        loop_send(chore->loop, &chore->report);
        return;
    }
    pthread_mutex_unlock(&crew->lock);
    chore->discard(chore);
    pthread_mutex_lock(&crew->lock);
}

static void *run_thread(void *context) {
    struct crew *crew = context;
    pthread_setname_np(pthread_self(), crew->name);
    pthread_mutex_lock(&crew->lock);
    for (struct link *link; (link = list_shift(&crew->queue));)
        run_chore(CONTAINER_OF(link, struct chore, queued));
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
    struct chore *chore = CONTAINER_OF(task, struct chore, report);
    chore->done = true;
    loop_post(chore->loop, chore->wake);
}

bool offload_start(struct chore *chore, struct loop *loop, struct task *wake) {
    struct crew *crew = &crews[chore->kind];
    chore->done = false;
    chore->report.run = report;
    chore->wake = wake;
    chore->loop = loop;
    pthread_mutex_lock(&crew->lock);
    bool has_room = !crew->chores ||
                    (crew->chores < crew->chores_max && crew->bytes + chore->bytes <= BYTES_MAX);
    bool started = has_room && add_thread(crew);
    if (started) {
        chore->stage = CHORE_QUEUED;
        crew->chores++;
        crew->bytes += chore->bytes;
        list_append(&crew->queue, &chore->queued);
    }
    pthread_mutex_unlock(&crew->lock);
    return started;
}

void offload_release(struct chore *chore) {
    if (!chore)
        return;
    struct crew *crew = &crews[chore->kind];
    pthread_mutex_lock(&crew->lock);
    bool running = chore->stage == CHORE_RUNNING;
    if (running)
        chore->stage = CHORE_ABANDONED;
    else if (chore->stage == CHORE_QUEUED)
        leave_crew(chore);
    pthread_mutex_unlock(&crew->lock);
    if (running)
        return;
    if (chore->loop)
        loop_recall(chore->loop, &chore->report);
    chore->discard(chore);
}
