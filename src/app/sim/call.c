/* Delivers one call: waits out its delay, hands it to the engine, and sends what that produces.
 * The engine never waits for a slow client. The call just falls behind, and as tokens are made only
 * when they can be sent, falling behind takes no memory. */
#include <stdlib.h>

#include "app/sim/host.h"

enum {
    TOKENS_PER_TURN = 32, /* then other sockets get theirs */
    CUT_DELAY_MS = 20,    /* so that the reset does not overtake what was sent before it */
};

/* Each step returns when to be woken next, or this once the call is freed. */
enum { ENDED = 0 };

const struct sim_writer *const sim_writers[API_COUNT] = {
    [API_CHAT] = &sim_chat_writer,           [API_COMPLETIONS] = &sim_chat_writer,
    [API_RESPONSES] = &sim_responses_writer, [API_EMBEDDINGS] = &sim_embeddings_writer,
    [API_MESSAGES] = &sim_messages_writer,
};

static int64_t end(struct sim_call *call, int64_t *outcome) {
    struct sim *sim = call->sim;
    ++*outcome;
    sim->stats.open--;
    engine_remove(&sim->engine, &call->sequence);
    timer_stop(sim->loop, &call->timer);
    task_cancel(&call->task);
    http_exchange_release(call->exchange);
    sim_plan_free(&call->plan);
    buf_free(&call->headers);
    buf_free(&call->error_body);
    free(call);
    return ENDED;
}

/* Sends and empties the scratch buffer. */
static void send_out(struct sim_call *call, bool last) {
    struct buf *out = &call->sim->out;
    if (out->failed)
        http_exchange_abort(call->exchange);
    else if (!call->plan.stream && last)
        http_respond(call->exchange, 200, buf_span(&call->headers), buf_span(out));
    else if (!call->plan.stream)
        http_stream_start(call->exchange, 200, buf_span(&call->headers), buf_span(out), false);
    else if (out->len || last)
        http_stream_write(call->exchange, buf_span(out), last);
    buf_clear(out);
}

static int64_t arrive(struct sim_call *call) {
    struct sim *sim = call->sim;
    if (call->error_status) {
        http_respond(call->exchange, call->error_status, buf_span(&call->headers),
                     buf_span(&call->error_body));
        return end(call, &sim->stats.refused);
    }
    if (call->fault.kind == SIM_RESET)
        return end(call, &sim->stats.broken);
    if (call->plan.stream) {
        http_stream_start(call->exchange, 200, buf_span(&call->headers), SPAN(""), false);
        buf_free(&call->headers);
    }
    call->state = SIM_CALL_ANSWERING;
    call->sequence.arrived_at = call->hold_until;
    call->sequence.prompt_tokens = call->plan.input_tokens;
    call->sequence.output_tokens = call->plan.answer.tokens;
    call->sequence.streams = call->plan.choices;
    call->sequence.priority = call->plan.priority;
    engine_add(&sim->engine, &call->sequence);
    loop_post(sim->loop, sim->options.engine.scripted ? &call->task : &sim->step);
    return NEVER;
}

/* Ends the answer with the fault's damage. A body that is not streamed loses its second half. */
static int64_t break_answer(struct sim_call *call, int64_t now) {
    struct sim_plan *p = &call->plan;
    struct buf *out = &call->sim->out;
    struct sim_error failure = {529, NULL, "simulated fault: overloaded"};
    if (call->fault.kind == SIM_ERROR && p->stream) {
        sim_write_error_event(p, &failure, out);
    } else if (call->fault.kind == SIM_ERROR) {
        sim_write_error(p->api, &failure, out);
    } else if (!p->stream) {
        sim_writers[p->api]->whole(p, out);
        out->len /= 2;
    } else if (call->fault.kind == SIM_MALFORMED) {
        if (p->api == API_MESSAGES)
            buf_add_text(out, "event: content_block_delta\n");
        buf_add_text(out, "data: {\"delta\":{\"text\n\n");
    }
    send_out(call, call->fault.kind != SIM_CUT);
    if (call->fault.kind != SIM_CUT)
        return end(call, &call->sim->stats.broken);
    call->state = SIM_CALL_CUTTING;
    return call->hold_until = clock_after_ms(now, CUT_DELAY_MS);
}

/* A fault that was set past the answer's end strikes before its last token. */
static bool fault_strikes(const struct sim_call *call) {
    return call->fault.kind >= SIM_STALL &&
           call->delivered == MIN(call->fault.after, call->plan.answer.tokens - 1);
}

static int64_t strike(struct sim_call *call, int64_t now) {
    struct sim_fault *fault = &call->fault;
    if (fault->kind != SIM_STALL && fault->kind != SIM_CRAWL)
        return break_answer(call, now);
    if (call->plan.stream)
        send_out(call, false);
    fault->after = call->delivered + 1;
    if (fault->kind == SIM_STALL || fault->after == call->plan.answer.tokens)
        fault->kind = SIM_HEALTHY;
    return call->hold_until = clock_after_ms(now, fault->wait_ms);
}

static int64_t complete(struct sim_call *call) {
    struct sim_plan *p = &call->plan;
    (p->stream ? sim_writers[p->api]->close : sim_writers[p->api]->whole)(p, &call->sim->out);
    send_out(call, true);
    return end(call, &call->sim->stats.completed);
}

/* How many tokens may have been sent by now. */
static int64_t released(const struct sim_call *call) {
    int64_t produced = call->sequence.produced;
    if (call->fault.kind != SIM_BUFFER || produced == call->plan.answer.tokens)
        return produced;
    return produced - produced % MAX(call->fault.after, 1);
}

static int64_t answer(struct sim_call *call, int64_t now) {
    struct engine *engine = &call->sim->engine;
    struct sim_plan *p = &call->plan;
    while (engine_sequence_due(engine, &call->sequence) <= now)
        engine_sequence_advance(engine, &call->sequence);
    p->cached_tokens = call->sequence.cached_tokens;
    for (int sent = 0; call->delivered < released(call); call->delivered++) {
        if (http_exchange_backlog(call->exchange) || http_exchange_is_gone(call->exchange))
            return NEVER; /* the exchange wakes the call */
        if (sent == TOKENS_PER_TURN)
            return now;
        if (p->stream && !call->opened)
            sim_writers[p->api]->open(p, &call->sim->out);
        call->opened = true;
        if (fault_strikes(call))
            return strike(call, now);
        if (p->stream) {
            sim_writers[p->api]->token(p, call->delivered, &call->sim->out);
            send_out(call, false);
            sent++;
        }
    }
    if (call->delivered == p->answer.tokens)
        return complete(call);
    return engine_sequence_due(engine, &call->sequence);
}

static int64_t step(struct sim_call *call, int64_t now) {
    if (http_exchange_is_gone(call->exchange) && call->state != SIM_CALL_CUTTING)
        return end(call, &call->sim->stats.cancelled);
    if (now < call->hold_until)
        return call->hold_until;
    if (call->state == SIM_CALL_CUTTING)
        return end(call, &call->sim->stats.broken);
    return call->state == SIM_CALL_ARRIVING ? arrive(call) : answer(call, now);
}

static void drive(struct task *task) {
    struct sim_call *call = CONTAINER_OF(task, struct sim_call, task);
    struct loop *loop = call->sim->loop;
    struct timer *timer = &call->timer;
    int64_t due = step(call, clock_now());
    if (due != ENDED)
        timer_wake_by(loop, timer, due);
}

void sim_call_start(struct sim_call *call) {
    struct sim_stats *stats = &call->sim->stats;
    stats->open++;
    stats->peak_open = MAX(stats->peak_open, stats->open);
    call->task.run = drive;
    call->timer.wake = &call->task;
    http_exchange_watch(call->exchange, &call->task);
    loop_post(call->sim->loop, &call->task);
}

void sim_call_wake(struct sequence *sequence) {
    struct sim_call *call = CONTAINER_OF(sequence, struct sim_call, sequence);
    loop_post(call->sim->loop, &call->task);
}
