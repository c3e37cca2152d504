#include "services/upstream/admission.h"

#include <stdlib.h>

#include "services/runtime/state.h"

struct admission {
    pthread_mutex_t lock;
    _Atomic int references;
    _Atomic bool has_limits;
    _Atomic int64_t queued;
    _Atomic int64_t queued_elsewhere, in_flight_elsewhere; /* on other nodes */
    struct pass *timekeeper;
    struct gate gate;
};

static _Atomic int64_t queued_in_all;

struct admission *admission_new(size_t replica_count) {
    struct admission *a = calloc(1, sizeof *a);
    if (!a || !gate_init(&a->gate, replica_count)) {
        free(a);
        return NULL;
    }
    pthread_mutex_init(&a->lock, NULL);
    a->references = 1;
    return a;
}

struct admission *admission_hold(struct admission *a) {
    a->references++;
    return a;
}

void admission_release(struct admission *a) {
    if (!a || --a->references)
        return;
    gate_free(&a->gate);
    pthread_mutex_destroy(&a->lock);
    free(a);
}

static void send_mail(struct pass *pass) {
    if (!pass->is_mailed)
        loop_send(pass->loop, &pass->mail);
    pass->is_mailed = true;
}

static void on_mail(struct task *mail) {
    struct pass *pass = CONTAINER_OF(mail, struct pass, mail);
    pthread_mutex_lock(&pass->admission->lock);
    pass->is_mailed = false;
    pthread_mutex_unlock(&pass->admission->lock);
    loop_post(pass->loop, pass->wake);
}

static void grant_all(struct admission *a, int64_t now) {
    for (struct ticket *ticket; a->gate.queued && (ticket = gate_next(&a->gate, now));)
        send_mail(CONTAINER_OF(ticket, struct pass, ticket));
}

/* The newest ticket keeps the time, as it is likely to wait longest. */
static void unlock(struct admission *a) {
    struct gate *gate = &a->gate;
    if (a->timekeeper && a->timekeeper->ticket.state != TICKET_QUEUED)
        a->timekeeper = NULL;
    if (!a->timekeeper && gate->queued)
        send_mail(a->timekeeper = CONTAINER_OF(gate->arrivals.previous, struct pass, ticket.link));
    if (gate->queued != a->queued)
        queued_in_all += gate->queued - atomic_exchange(&a->queued, gate->queued);
    bool has_limits =
        gate->concurrency != CONCURRENCY_UNLIMITED || rate_meter_has_limits(&gate->meter);
    atomic_store_explicit(&a->has_limits, has_limits, memory_order_relaxed);
    pthread_mutex_unlock(&a->lock);
}

void admission_configure(struct admission *a, const struct upstream *upstream) {
    pthread_mutex_lock(&a->lock);
    gate_configure(&a->gate, upstream->concurrency, upstream->requests_per_minute,
                   upstream->tokens_per_minute);
    unlock(a);
}

bool admission_has_limits(const struct admission *a) {
    return atomic_load_explicit(&a->has_limits, memory_order_relaxed);
}

int64_t admission_queued(const struct admission *a) {
    return atomic_load_explicit(&a->queued, memory_order_relaxed);
}

struct pass *pass_new(struct admission *a, struct loop *loop, struct task *wake) {
    struct pass *pass = malloc(sizeof *pass);
    if (pass)
        *pass = (struct pass){.admission = a, .loop = loop, .wake = wake, .mail.run = on_mail};
    return pass;
}

bool pass_try(struct pass *pass, int64_t now) {
    struct admission *a = pass->admission;
    pthread_mutex_lock(&a->lock);
    bool granted = gate_try(&a->gate, &pass->ticket, now);
    unlock(a);
    return granted;
}

bool pass_enqueue(struct pass *pass, int64_t limit, int64_t now) {
    struct admission *a = pass->admission;
    /* A full queue of bulk work must not shut out the calls that would go ahead of it. */
    if (!ticket_is_foreground(&pass->ticket))
        limit -= limit / 10;
    bool queued = queued_in_all++ < limit; /* holds the place until unlock counts it */
    pthread_mutex_lock(&a->lock);
    queued = queued && gate_enqueue(&a->gate, &pass->ticket, now);
    grant_all(a, now);
    unlock(a);
    queued_in_all--;
    return queued;
}

struct pass_news pass_poll(struct pass *pass, int64_t now) {
    struct admission *a = pass->admission;
    struct pass_news news = {.ask_again_at = NEVER};
    pthread_mutex_lock(&a->lock);
    if (a->timekeeper == pass) {
        grant_all(a, now);
        news.ask_again_at = clock_after_ms(now, GATE_TICK_MS);
    }
    news.granted = pass->ticket.state == TICKET_GRANTED;
    if (!news.granted)
        news.forecast = gate_forecast(&a->gate, &pass->ticket, now);
    unlock(a);
    return news;
}

void pass_first_token(struct pass *pass, int64_t now) {
    struct admission *a = pass->admission;
    pthread_mutex_lock(&a->lock);
    gate_first_token(&a->gate, &pass->ticket, now);
    grant_all(a, now);
    unlock(a);
}

void pass_free(struct pass *pass, const struct ticket_end *end) {
    if (!pass)
        return;
    struct admission *a = pass->admission;
    int64_t now = clock_now();
    pthread_mutex_lock(&a->lock);
    const struct ticket_end unsent = {.unsent = true, .retry_after_ms = NONE};
    gate_leave(&a->gate, &pass->ticket, end ? end : &unsent, now);
    grant_all(a, now);
    bool is_mailed = pass->is_mailed;
    unlock(a);
    if (is_mailed)
        loop_recall(pass->loop, &pass->mail);
    free(pass);
}

void admission_learn(struct admission *a, struct pass *pass, const struct reported_rates *rates,
                     int64_t sent_at) {
    int64_t now = clock_now();
    pthread_mutex_lock(&a->lock);
    struct rate_meter *meter = &a->gate.meter;
    struct ticket unmetered = {.granted_at = sent_at};
    memcpy(unmetered.charged, meter->charged, sizeof unmetered.charged);
    rate_meter_learn(meter, pass ? &pass->ticket : &unmetered, rates, now);
    grant_all(a, now);
    unlock(a);
}

void admission_note_cache(struct admission *a, const struct cached_prefix *news) {
    int64_t now = clock_now();
    pthread_mutex_lock(&a->lock);
    rate_meter_note_cache(&a->gate.meter, news, now);
    grant_all(a, now);
    unlock(a);
}

void admission_go_apart(struct admission *a, int64_t nodes, bool only_new) {
    pthread_mutex_lock(&a->lock);
    if (!only_new || !a->gate.is_shared)
        gate_go_apart(&a->gate, nodes);
    a->queued_elsewhere = a->in_flight_elsewhere = 0;
    unlock(a);
}

bool admission_report(struct admission *a, struct gate_report *report, int64_t now) {
    pthread_mutex_lock(&a->lock);
    bool matters = a->has_limits || a->gate.in_flight || a->gate.queued || a->queued_elsewhere;
    gate_report(&a->gate, report, now);
    report->demand = (struct node_demand){.queued = a->gate.queued};
    pthread_mutex_unlock(&a->lock);
    return matters;
}

bool admission_hear(struct admission *a, const struct gate_report *reports, size_t count,
                    int64_t now) {
    int64_t turn = clock_unix_us() / 1000000;
    struct node_demand others = {0};
    for (size_t i = 1; i < count; i++) {
        others.queued += reports[i].demand.queued;
        others.in_flight += reports[i].demand.in_flight;
    }
    a->queued_elsewhere = others.queued;
    a->in_flight_elsewhere = others.in_flight;
    pthread_mutex_lock(&a->lock);
    bool wants_more = gate_hear(&a->gate, reports, count, turn, now);
    grant_all(a, now);
    unlock(a);
    return wants_more;
}

static int64_t in_flight_at(const struct upstream_load *load) {
    return load->in_flight + load->admission->in_flight_elsewhere;
}

static void add_demand(struct demand *demand, const struct state *state,
                       const struct model *const *models, size_t index) {
    const struct admission *admission = state->admissions[models[index]->index];
    bool is_new_upstream = true, is_new_admission = true;
    for (size_t i = 0; i < index; i++) {
        is_new_upstream &= models[i]->upstream != models[index]->upstream;
        is_new_admission &= state->admissions[models[i]->index] != admission;
    }
    demand->queued +=
        is_new_admission ? admission_queued(admission) + admission->queued_elsewhere : 0;
    demand->in_flight +=
        is_new_upstream ? in_flight_at(state->upstreams[models[index]->upstream->index]) : 0;
}

struct demand admission_demand(const struct state *state, const struct budget *budget) {
    struct demand demand = {0};
    for (size_t i = 0; i < budget->model_count; i++)
        add_demand(&demand, state, budget->models, i);
    if (budget->model_count)
        return demand;
    demand.queued = queued_in_all;
    for (size_t i = 0; i < state->config->upstream_count; i++) {
        demand.in_flight += in_flight_at(state->upstreams[i]);
        demand.queued += state->upstreams[i]->admission->queued_elsewhere;
    }
    return demand;
}
