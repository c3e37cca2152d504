/* A list of prices is refused with a reason, or no rate of it is ever negative or infinite. */
#include "core/config/catalogue.h"
#include "translating.h"

static void check_rates(const struct price *price, const struct occasion *occasion) {
    struct rates rates = price_rates(price, occasion);
    for (int rate = 0; rate < RATE_KINDS; rate++)
        CHECK(!(rates.of[rate] < 0) && !isinf(rates.of[rate]));
}

static void check_entry(const struct catalogue_entry *entry, unsigned choice) {
    struct occasion occasion = {.service = {choice % (SERVICE_OTHER + 1), choice & 8, choice & 16},
                                .input = choice & 32 ? 1000000 : 10,
                                .unix_s = 1800000000};
    occasion.is_off_peak = price_is_off_peak(&entry->price, occasion.unix_s);
    check_rates(&entry->price, &occasion);
    struct price typed = PRICE_UNKNOWN;
    typed.input = 1;
    price_complete(&typed, &entry->price, false);
    check_rates(&typed, &occasion);
    CHECK(entry->max_input_tokens > 0 || entry->max_input_tokens == NONE);
    CHECK(entry->max_output_tokens > 0 || entry->max_output_tokens == NONE);
}

static void fuzz(struct span input) {
    unsigned choice = take_byte(&input);
    struct arena memory = arena_with_limit(OUTPUT_MAX);
    struct catalogue catalogue = {0};
    struct error error = {""};
    bool is_loaded = catalogue_load(&catalogue, as_file(input), NULL, 0, &memory, &error);
    CHECK(is_loaded || error.message[0]);
    for (size_t i = 0; is_loaded && i < catalogue.entries.count; i++) {
        const char *key = names_at(&catalogue.entries, i);
        const struct catalogue_entry *entry = names_find(&catalogue.entries, span_of(key));
        check_entry(entry, choice);
        (void)catalogue_match(&catalogue, choice & 64 ? "bedrock" : "openai",
                              span_of(entry->model));
    }
    arena_free(&memory);
}
