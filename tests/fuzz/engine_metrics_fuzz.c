/* However an engine's page is split, it gives the same figures, and none is negative or endless. */
#include <math.h>

#include "features/engines/engine_text.h"
#include "fuzz.h"

static struct engine_reading read_page(struct span page, size_t piece_len) {
    struct engine_text text;
    engine_text_init(&text);
    while (page.len)
        engine_text_add(&text, take_piece(&page, piece_len));
    bool has_any = engine_text_finish(&text);
    for (size_t i = 0; i < SERIES_COUNT; i++) {
        double value = text.reading.values[i];
        CHECK(isnan(value) || (has_any && isfinite(value) && value >= 0));
    }
    return text.reading;
}

static void fuzz(struct span input) {
    size_t piece_len = 1 + take_byte(&input);
    struct engine_reading whole = read_page(input, SIZE_MAX), split = read_page(input, piece_len);
    for (size_t i = 0; i < SERIES_COUNT; i++)
        CHECK(whole.values[i] == split.values[i] ||
              (isnan(whole.values[i]) && isnan(split.values[i])));
    struct engine_reading earlier = read_page(span_head(input, input.len / 2), SIZE_MAX);
    double figures[ENGINE_FIGURE_COUNT];
    engine_reading_compare(&earlier, &whole, 1, figures);
    for (size_t i = 0; i < ENGINE_FIGURE_COUNT; i++)
        CHECK(isnan(figures[i]) || (isfinite(figures[i]) && figures[i] >= 0));
}
