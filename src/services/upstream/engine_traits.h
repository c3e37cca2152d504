/* engine_traits.h: what an engine has told of how it treats a request. Any thread, behind a short
 * lock. Lives in its upstream's load. Calls read it and ask; features/engines finds the answers. */
#pragma once
#include <pthread.h>
#include <stdatomic.h>

#include "lib/base/span.h"

/* What a model's chat template does with a last message that is the assistant's. */
enum last_turn {
    LAST_TURN_UNKNOWN,
    LAST_TURN_CLOSED,  /* the model would start another */
    LAST_TURN_TRIMMED, /* it stays open, without the white space at its end */
    LAST_TURN_OPEN,
};

struct template_check {
    char model[IDENTIFIER_MAX + 1]; /* "" in a record that is free */
    size_t replica;
};

enum { ENGINE_TEMPLATES_MAX = 16 };

struct engine_traits {
    _Atomic bool shows_templates;    /* it has shown itself to be llama.cpp or Ollama */
    _Atomic bool low_priority_first; /* it is an SGLang that was told so */
    pthread_mutex_t lock;
    struct template_record {
        struct template_check check;
        enum last_turn last_turn;
        int64_t stale_at, used_at;
        bool is_wanted;
    } templates[ENGINE_TEMPLATES_MAX];
};

void engine_traits_init(struct engine_traits *traits);
void engine_traits_free(struct engine_traits *traits);

/* The latest finding. If there is none, or it is old, this asks for a check at that replica. */
enum last_turn engine_traits_last_turn(struct engine_traits *traits, struct span model,
                                       size_t replica, int64_t now);
/* Takes a check that was asked for at that replica. False if there is none. */
MUST_USE bool engine_traits_take_check(struct engine_traits *traits, size_t replica,
                                       struct template_check *check);
/* LAST_TURN_UNKNOWN for a check that failed, which leaves the finding before it in force. */
void engine_traits_note(struct engine_traits *traits, const struct template_check *check,
                        enum last_turn last_turn, int64_t now);
