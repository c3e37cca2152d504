#include "services/upstream/credentials/credentials.h"

#include <stdlib.h>

#include "lib/base/lock.h"
#include "lib/base/log.h"
#include "lib/net/http/background_loop.h"
#include "services/upstream/credentials/renewal.h"
#include "services/upstream/credentials/token_schedule.h"

/* For tokens that do not tell their lifetime. gcloud's has at least 225 s left. */
enum { FILE_INTERVAL_MS = 1000, INTERVAL_MS = 180000 };

struct kept_token {
    struct link link;
    const struct config *config; /* held, for the next two */
    const struct upstream *upstream;
    const struct credential *credential;
    struct renewal renewal; /* the thread's own */

    /* Under the lock. */
    struct token *token; /* or NULL */
    struct token_schedule schedule;
    struct error failure; /* of the last try */
    struct link waiters;
    size_t claims;
    bool is_configured;
};

struct credentials {
    pthread_mutex_t lock;
    struct link kept; /* only the thread takes any away */
    struct background_loop thread;
    struct task task;
    struct timer timer;
};

/* With the lock. NULL without memory. */
static struct kept_token *find_or_add(struct credentials *all, const struct config *config,
                                      const struct upstream *upstream,
                                      const struct credential *credential) {
    LIST_EACH(link, &all->kept) {
        struct kept_token *kept = CONTAINER_OF(link, struct kept_token, link);
        if (digest_equal(&kept->credential->identity, &credential->identity))
            return kept;
    }
    struct kept_token *kept = malloc(sizeof *kept);
    if (!kept)
        return NULL;
    *kept = (struct kept_token){.config = config_hold(config), upstream, credential};
    list_init(&kept->waiters);
    list_append(&all->kept, &kept->link);
    return kept;
}

static void discard(struct kept_token *kept) {
    renewal_close(&kept->renewal);
    token_release(kept->token);
    config_release(kept->config);
    free(kept);
}

/* Returns whether that changes it from working to failing, or back. */
static bool publish(struct credentials *all, struct kept_token *kept, struct token *token,
                    const struct error *why) {
    HOLD_LOCK(&all->lock);
    bool is_news = !token == !kept->schedule.failures;
    int64_t now = clock_now();
    if (token) {
        token_release(kept->token);
        kept->token = token;
        token_schedule_got(
            &kept->schedule, kept->renewal.started_at, token->lifetime_ms,
            kept->credential->source == CREDENTIAL_KEY_FILE ? FILE_INTERVAL_MS : INTERVAL_MS, now);
    } else {
        kept->failure = *why;
        token_schedule_failed(&kept->schedule, now);
    }
    for (struct link *link; (link = list_shift(&kept->waiters));) {
        struct token_claim *claim = CONTAINER_OF(link, struct token_claim, waiting);
        if (!claim->is_mailed)
            loop_send(claim->loop, &claim->mail);
        claim->is_mailed = true;
    }
    return is_news;
}

static void renew(struct credentials *all, struct kept_token *kept) {
    struct token *token;
    struct error why;
    if (!renewal_advance(&kept->renewal, kept->credential, all->thread.pool, &all->task, &token,
                         &why)) {
        timer_wake_by(all->thread.loop, &all->timer, kept->renewal.ask_again_at);
        return;
    }
    bool has_failed = !token;
    if (publish(all, kept, token, &why))
        log_line(has_failed ? LOG_WARNING : LOG_INFO, "the %s credential of upstream %s %s%s",
                 credential_key_name(kept->credential), kept->upstream->name,
                 has_failed ? "cannot be renewed: " : "works again", has_failed ? why.message : "");
    renewal_close(&kept->renewal);
    loop_post(all->thread.loop, &all->task); /* to set its timer */
}

static void run(struct task *task) {
    struct credentials *all = CONTAINER_OF(task, struct credentials, task);
    bool is_stopping = all->thread.stop_asked_at;
    pthread_mutex_lock(&all->lock);
    LIST_EACH(link, &all->kept) {
        struct kept_token *kept = CONTAINER_OF(link, struct kept_token, link);
        bool is_unwanted = is_stopping || (!kept->is_configured && !kept->claims);
        int64_t due = kept->schedule.due;
        if (is_unwanted)
            link_remove(link);
        pthread_mutex_unlock(&all->lock);
        if (is_unwanted)
            discard(kept);
        else if (kept->renewal.started_at || clock_now() >= due)
            renew(all, kept);
        else
            timer_wake_by(all->thread.loop, &all->timer, due);
        pthread_mutex_lock(&all->lock);
    }
    pthread_mutex_unlock(&all->lock);
    if (is_stopping) {
        timer_stop(all->thread.loop, &all->timer);
        background_loop_finish(&all->thread);
    }
}

struct credentials *credentials_new(void) {
    struct credentials *all = calloc(1, sizeof *all);
    if (!all)
        return NULL;
    pthread_mutex_init(&all->lock, NULL);
    list_init(&all->kept);
    all->task.run = run;
    all->timer.wake = &all->task;
    return all;
}

bool credentials_prepare(struct credentials *all, const struct config *config,
                         struct error *error) {
    bool is_needed = false;
    for (const struct upstream *u = config->upstreams;
         u < config->upstreams + config->upstream_count; u++)
        for (size_t i = 0; i < u->replica_count; i++)
            is_needed |= u->settings[i].credential.source > CREDENTIAL_KEY;
    if (!is_needed || all->thread.thread.is_running ||
        background_loop_start(&all->thread, "pacer-tokens", &all->task, error))
        return true;
    background_loop_free(&all->thread);
    return false;
}

/* Without memory here, a token is asked for by the first claim. */
void credentials_configure(struct credentials *all, const struct config *config) {
    HOLD_LOCK(&all->lock);
    LIST_EACH(link, &all->kept)
        CONTAINER_OF(link, struct kept_token, link)->is_configured = false;
    for (const struct upstream *u = config->upstreams;
         u < config->upstreams + config->upstream_count; u++) {
        for (size_t i = 0; i < u->replica_count; i++) {
            const struct credential *credential = &u->settings[i].credential;
            struct kept_token *kept = credential->source > CREDENTIAL_KEY
                                          ? find_or_add(all, config, u, credential)
                                          : NULL;
            if (!kept)
                continue;
            kept->is_configured = true;
            if (kept->schedule.failures || credential->source == CREDENTIAL_KEY_FILE)
                kept->schedule.due = 0;
        }
    }
    background_loop_call(&all->thread);
}

void credentials_free(struct credentials *all) {
    if (!all)
        return;
    background_loop_free(&all->thread);
    pthread_mutex_destroy(&all->lock);
    free(all);
}

static void on_mail(struct task *mail) {
    struct token_claim *claim = CONTAINER_OF(mail, struct token_claim, mail);
    HOLD_LOCK(&claim->all->lock);
    claim->is_mailed = false;
    loop_post(claim->loop, claim->wake);
}

int token_claim_poll(struct token_claim *claim, struct loop *loop, struct task *wake,
                     struct error *error) {
    struct credentials *all = claim->all;
    HOLD_LOCK(&all->lock);
    if (!claim->kept) {
        if (!(claim->kept = find_or_add(all, claim->config, claim->upstream, claim->credential))) {
            error_format(error, "out of memory");
            return IO_FAILED;
        }
        claim->kept->claims++;
        claim->loop = loop;
        claim->wake = wake;
        claim->mail.run = on_mail;
    }
    struct kept_token *kept = claim->kept;
    int64_t due = kept->schedule.due;
    enum token_use use = token_schedule_ask(&kept->schedule, clock_now());
    if (!due || kept->schedule.due < due)
        background_loop_call(&all->thread);
    if (use == TOKEN_AWAIT) {
        list_append_once(&kept->waiters, &claim->waiting);
        return IO_WAIT;
    }
    if (use == TOKEN_LACKING) {
        error_format(error, "its %s credential gives no token: %s",
                     credential_key_name(claim->credential), kept->failure.message);
        return IO_FAILED;
    }
    claim->token = token_hold(kept->token);
    return 1;
}

bool token_claim_end(struct token_claim *claim, bool was_refused) {
    struct kept_token *kept = claim->kept;
    if (!kept)
        return false;
    pthread_mutex_lock(&claim->all->lock);
    link_remove(&claim->waiting);
    if (was_refused && claim->token == kept->token)
        token_schedule_refused(&kept->schedule, clock_now());
    bool renews = was_refused && claim->credential->source != CREDENTIAL_AWS_KEYS &&
                  (claim->token != kept->token || kept->schedule.is_doubted);
    if ((--kept->claims == 0 && !kept->is_configured) || was_refused)
        background_loop_call(&claim->all->thread);
    bool is_mailed = claim->is_mailed;
    pthread_mutex_unlock(&claim->all->lock);
    if (is_mailed)
        loop_recall(claim->loop, &claim->mail);
    token_release(claim->token);
    return renews;
}
