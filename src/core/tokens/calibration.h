/* calibration.h: learns how far the plain estimate is from what one model reports, script by
 * script. Plain data and pure functions. A zeroed calibration has learned nothing. */
#pragma once
#include "lib/base/span.h"

enum script {
    SCRIPT_WORDS,   /* ASCII letters and spaces */
    SCRIPT_SYMBOLS, /* the rest of ASCII, which code and data are rich in */
    SCRIPT_ALPHABETS,
    SCRIPT_HANGUL,
    SCRIPT_HAN, /* with all else that takes three bytes */
    SCRIPT_EMOJI,
    SCRIPT_COUNT
};

/* How much of a text's plain estimate each script makes up, in any unit. */
struct script_mix {
    int32_t weights[SCRIPT_COUNT];
};
void script_mix_add(struct script_mix *mix, uint32_t code_point);
void script_mix_add_ascii(struct script_mix *mix, struct span text);

/* Beside a factor for each script, the tokens that a chat template adds, and adds for tools. Those
 * are learned only so that they do not bend the factors. */
enum { TERM_TEMPLATE = SCRIPT_COUNT, TERM_TOOLS, TERM_COUNT };

struct calibration {
    bool has_begun;
    double terms[TERM_COUNT];
    double doubt[TERM_COUNT][TERM_COUNT]; /* their covariance */
};

struct lesson {
    struct script_mix mix;
    int64_t estimated, reported; /* tokens */
    bool has_tools;
};

void calibration_learn(struct calibration *calibration, const struct lesson *lesson);
/* For a counter. */
int64_t calibration_per_mille(const struct calibration *calibration, const struct script_mix *mix);
