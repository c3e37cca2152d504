/* A Kalman filter over: reported = template + tools + the sum of factor * estimate by script. */
#include "core/tokens/calibration.h"

#include <math.h>

#include "core/tokens/estimate.h"

/* A shorter prompt is mostly template. */
enum { LESSON_TOKENS_MIN = 48 };
/* How far one text strays from others of its mix. */
#define SCATTER 0.08
/* Doubt grows by this share of the first doubt with each lesson, so that a change is followed. */
#define DRIFT 1e-4
/* A report counts as no further than this many standard deviations from what was expected. */
#define SURPRISE_MAX 3.0

static const struct {
    double first, spread, least, most;
} priors[TERM_COUNT] = {[SCRIPT_WORDS] = {1, 0.3, 0.5, 2},     [SCRIPT_SYMBOLS] = {1, 1.5, 0.5, 5},
                        [SCRIPT_ALPHABETS] = {1, 1, 0.4, 5},   [SCRIPT_HANGUL] = {1, 1, 0.4, 4},
                        [SCRIPT_HAN] = {1, 1, 0.4, 4},         [SCRIPT_EMOJI] = {1, 1, 0.4, 3},
                        [TERM_TEMPLATE] = {0, 100, -20, 4000}, [TERM_TOOLS] = {0, 300, -500, 4000}};

static uint8_t is_of_words(uint8_t c) {
    return (c == ' ') | ((uint8_t)((c | 0x20) - 'a') < 26);
}

static enum script script_of(uint32_t c) {
    if (c < 0x80)
        return is_of_words((uint8_t)c) ? SCRIPT_WORDS : SCRIPT_SYMBOLS;
    if (c >= 0xAC00 && c <= 0xD7A3)
        return SCRIPT_HANGUL;
    return c < 0x800 ? SCRIPT_ALPHABETS : c < 0x10000 ? SCRIPT_HAN : SCRIPT_EMOJI;
}

void script_mix_add(struct script_mix *mix, uint32_t code_point) {
    mix->weights[script_of(code_point)] += (int32_t)estimate_character(code_point);
}

void script_mix_add_ascii(struct script_mix *mix, struct span text) {
    enum { BLOCK = 16 }; /* a fixed count lets the compiler vectorize */
    size_t words = 0, i = 0;
    for (; i + BLOCK <= text.len; i += BLOCK) {
        uint8_t in_block = 0;
        for (size_t j = 0; j < BLOCK; j++)
            in_block += is_of_words((uint8_t)text.at[i + j]);
        words += in_block;
    }
    for (; i < text.len; i++)
        words += is_of_words((uint8_t)text.at[i]);
    mix->weights[SCRIPT_WORDS] += (int32_t)estimate_ascii(words);
    mix->weights[SCRIPT_SYMBOLS] += (int32_t)estimate_ascii(text.len - words);
}

/* An empty mix counts as words. */
static void share_out(const struct script_mix *mix, double whole, double parts[SCRIPT_COUNT]) {
    double total = 0;
    for (int i = 0; i < SCRIPT_COUNT; i++)
        total += mix->weights[i];
    for (int i = 0; i < SCRIPT_COUNT; i++)
        parts[i] = whole * (total > 0 ? mix->weights[i] / total : i == SCRIPT_WORDS);
}

static double first_doubt(int term) {
    return priors[term].spread * priors[term].spread;
}

/* An engine that cuts the prompt, or leaves cached tokens out, reports what no factor explains. */
static bool is_plausible(const double amounts[TERM_COUNT], double reported) {
    double least = 0, most = 0;
    for (int i = 0; i < TERM_COUNT; i++) {
        least += i < SCRIPT_COUNT ? amounts[i] * priors[i].least : 0;
        most += amounts[i] * priors[i].most;
    }
    return reported >= least && reported <= most;
}

static void correct(struct calibration *c, const double amounts[TERM_COUNT], double reported) {
    double expected = 0, pull[TERM_COUNT] = {0}, variance = 0;
    for (int i = 0; i < TERM_COUNT; i++) {
        for (int j = 0; j < TERM_COUNT; j++)
            pull[i] += c->doubt[i][j] * amounts[j];
        expected += c->terms[i] * amounts[i];
        variance += pull[i] * amounts[i];
    }
    variance += pow(SCATTER * fmax(expected, reported), 2);
    double limit = SURPRISE_MAX * sqrt(variance);
    double surprise = fmax(-limit, fmin(reported - expected, limit));
    for (int i = 0; i < TERM_COUNT; i++) {
        double term = c->terms[i] + pull[i] / variance * surprise;
        c->terms[i] = fmax(priors[i].least, fmin(term, priors[i].most));
        for (int j = 0; j < TERM_COUNT; j++)
            c->doubt[i][j] -= pull[i] * pull[j] / variance;
        if (c->doubt[i][i] < first_doubt(i))
            c->doubt[i][i] += DRIFT * first_doubt(i);
    }
}

void calibration_learn(struct calibration *calibration, const struct lesson *lesson) {
    double amounts[TERM_COUNT] = {[TERM_TEMPLATE] = 1, [TERM_TOOLS] = lesson->has_tools};
    share_out(&lesson->mix, (double)lesson->estimated, amounts);
    if (lesson->estimated < LESSON_TOKENS_MIN || !is_plausible(amounts, (double)lesson->reported))
        return;
    for (int i = 0; !calibration->has_begun && i < TERM_COUNT; i++) {
        calibration->terms[i] = priors[i].first;
        calibration->doubt[i][i] = first_doubt(i);
    }
    calibration->has_begun = true;
    correct(calibration, amounts, (double)lesson->reported);
}

int64_t calibration_per_mille(const struct calibration *calibration, const struct script_mix *mix) {
    if (!calibration->has_begun)
        return 1000;
    double shares[SCRIPT_COUNT], per_mille = 0;
    share_out(mix, 1000, shares);
    for (int i = 0; i < SCRIPT_COUNT; i++)
        per_mille += shares[i] * calibration->terms[i];
    return llround(per_mille);
}
