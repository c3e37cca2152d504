#include "services/cache/semantic.h"

#include <ctype.h>
#include <math.h>

/* One search multiplies at most this many pairs of numbers: 1,024 entries of 384 dimensions. */
enum { PRODUCTS_MAX = 384 * 1024, CANDIDATES_MAX = 1024 };

static const char *const negations[] = {
    "no",      "not",    "never",  "none",   "nor",  "non",    "cannot", "neither", "nothing",
    "without", "nobody", "unable", "except", "dont", "doesnt", "cant",   "isnt",    "didnt"};
static const char *const number_words[] = {
    "zero",    "one",       "two",      "three",    "four",    "five",     "six",      "seven",
    "eight",   "nine",      "ten",      "eleven",   "twelve",  "thirteen", "fourteen", "fifteen",
    "sixteen", "seventeen", "eighteen", "nineteen", "twenty",  "thirty",   "forty",    "fifty",
    "sixty",   "seventy",   "eighty",   "ninety",   "hundred", "thousand", "million",  "billion",
    "first",   "second",    "third",    "fourth",   "fifth",   "half",     "once",     "twice"};

static bool is_digit_at(struct span text, size_t i) {
    return i < text.len && isdigit((unsigned char)text.at[i]);
}

/* With its sign, and the marks between its digits. */
static size_t number_length(struct span text) {
    size_t len = 0;
    while (is_digit_at(text, len) ||
           (is_digit_at(text, len + 1) && text.at[len] && strchr("-.,:/", text.at[len])))
        len++;
    return len;
}

static size_t word_length(struct span text) {
    size_t len = 0;
    while (len < text.len && isalpha((unsigned char)text.at[len]))
        len++;
    return len;
}

static const char *find_word(struct span word, const char *const *words, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (span_is_nocase(word, words[i]))
            return words[i];
    return NULL;
}

void semantic_add_guard(struct hasher *h, struct span text) {
    uint64_t negation_count = 0;
    while (text.len) {
        struct span number = span_head(text, number_length(text));
        struct span word = span_head(text, word_length(text));
        const char *spelled = find_word(word, number_words, COUNT(number_words));
        if (number.len || spelled)
            hasher_add(h, spelled ? span_of(spelled) : number);
        negation_count += find_word(word, negations, COUNT(negations)) ||
                          span_starts_nocase(text, "'t") || span_starts_nocase(text, "\u2019t");
        text = span_after(text, MAX(number.len + word.len, (size_t)1));
    }
    hasher_add(h, SPAN_NONE);
    hasher_add_number(h, negation_count);
}

size_t semantic_read_vector(struct span list, float vector[SEMANTIC_DIMENSIONS_MAX]) {
    if (!span_starts(list, "["))
        return 0;
    size_t count = 0;
    double squares = 0, value;
    for (struct span rest = {list.at + 1, list.len - 2}; rest.len; count++) {
        if (count == SEMANTIC_DIMENSIONS_MAX ||
            !span_to_double(span_trim(span_cut(&rest, ',')), &value) || fabs(value) > 1e18)
            return 0;
        vector[count] = (float)value;
        squares += (double)vector[count] * vector[count];
    }
    if (squares == 0)
        return 0;
    for (size_t i = 0; i < count; i++)
        vector[i] = (float)(vector[i] / sqrt(squares));
    return count;
}

static double cosine(const struct cache_entry *a, const struct cache_entry *b) {
    double sum = 0;
    if (a->dimensions != b->dimensions)
        return -1;
    for (size_t i = 0; i < a->dimensions; i++)
        sum += (double)a->vector[i] * b->vector[i];
    return sum;
}

struct cache_entry *semantic_find(struct cache *cache, const struct cache_entry *question,
                                  double threshold, int64_t since, int64_t now) {
    struct cache_entry *candidates[CANDIDATES_MAX], *best = NULL;
    size_t most = MIN((size_t)CANDIDATES_MAX, PRODUCTS_MAX / question->dimensions);
    size_t count = cache_get_family(cache, &question->family, since, now, candidates, most);
    double nearest = threshold - 1e-6; /* so that equal vectors reach a threshold of 1 */
    for (size_t i = 0; i < count; i++) {
        double nearness = cosine(question, candidates[i]);
        bool is_nearer = nearness > nearest;
        cache_entry_release(is_nearer ? best : candidates[i]);
        if (is_nearer) {
            best = candidates[i];
            nearest = nearness;
        }
    }
    return best;
}
