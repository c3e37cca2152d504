#include "features/engines/engine_text.h"

#include <math.h>

/* Sums of values below this stay finite, and still fit the stored form. */
#define VALUE_MAX 1e15

static const struct known_name {
    const char *name;
    enum engine_series series;
    const char *label; /* that the line must have, or NULL */
} known_names[] = {
    {"vllm:num_requests_waiting", SERIES_WAITING, NULL},
    {"vllm:num_requests_running", SERIES_RUNNING, NULL},
    {"vllm:kv_cache_usage_perc", SERIES_KV_USE, NULL},
    {"vllm:gpu_cache_usage_perc", SERIES_KV_USE, NULL},
    {"vllm:cache_config_info", SERIES_KV_TOKENS, "num_gpu_blocks=\""},
    {"vllm:prefix_cache_hits_total", SERIES_HITS, NULL},
    {"vllm:prefix_cache_queries_total", SERIES_QUERIES, NULL},
    {"vllm:gpu_prefix_cache_hits_total", SERIES_HITS, NULL},
    {"vllm:gpu_prefix_cache_queries_total", SERIES_QUERIES, NULL},
    {"vllm:gpu_prefix_cache_hit_rate", SERIES_HIT_RATE, NULL},
    {"vllm:num_preemptions_total", SERIES_PREEMPTIONS, NULL},
    {"vllm:request_queue_time_seconds_sum", SERIES_QUEUE_SECONDS, NULL},
    {"vllm:request_queue_time_seconds_count", SERIES_QUEUE_COUNT, NULL},
    {"vllm:request_prefill_time_seconds_sum", SERIES_PREFILL_SECONDS, NULL},
    {"vllm:request_prefill_time_seconds_count", SERIES_PREFILL_COUNT, NULL},
    {"vllm:request_decode_time_seconds_sum", SERIES_DECODE_SECONDS, NULL},
    {"vllm:request_decode_time_seconds_count", SERIES_DECODE_COUNT, NULL},

    {"sglang:num_queue_reqs", SERIES_WAITING, NULL},
    {"sglang:num_running_reqs", SERIES_RUNNING, NULL},
    {"sglang:token_usage", SERIES_KV_USE, NULL},
    {"sglang:max_total_num_tokens", SERIES_KV_TOKENS, NULL},
    {"sglang:cache_hit_rate", SERIES_HIT_RATE, NULL},
    {"sglang:cached_tokens_total", SERIES_HITS, NULL},
    {"sglang:prompt_tokens_total", SERIES_QUERIES, NULL},
    {"sglang:num_retracted_requests_total", SERIES_PREEMPTIONS, NULL},
    {"sglang:queue_time_seconds_sum", SERIES_QUEUE_SECONDS, NULL},
    {"sglang:queue_time_seconds_count", SERIES_QUEUE_COUNT, NULL},
    {"sglang:per_stage_req_latency_seconds_sum", SERIES_PREFILL_SECONDS,
     "stage=\"prefill_forward\""},
    {"sglang:per_stage_req_latency_seconds_count", SERIES_PREFILL_COUNT,
     "stage=\"prefill_forward\""},

    {"tgi_queue_size", SERIES_WAITING, NULL},
    {"tgi_batch_current_size", SERIES_RUNNING, NULL},
    {"tgi_request_queue_duration_sum", SERIES_QUEUE_SECONDS, NULL},
    {"tgi_request_queue_duration_count", SERIES_QUEUE_COUNT, NULL},
    {"tgi_request_inference_duration_sum", SERIES_DECODE_SECONDS, NULL},
    {"tgi_request_inference_duration_count", SERIES_DECODE_COUNT, NULL},

    {"llamacpp:requests_deferred", SERIES_WAITING, NULL},
    {"llamacpp:requests_processing", SERIES_RUNNING, NULL},
    {"llamacpp:kv_cache_usage_ratio", SERIES_KV_USE, NULL},
    {"llamacpp:prompt_seconds_total", SERIES_PREFILL_SECONDS, NULL},
    {"llamacpp:tokens_predicted_seconds_total", SERIES_DECODE_SECONDS, NULL},
};

void engine_text_init(struct engine_text *text) {
    text->line_len = 0;
    for (size_t i = 0; i < SERIES_COUNT; i++) {
        text->reading.values[i] = NAN;
        text->names[i] = NULL;
    }
}

static bool is_blank(char c) {
    return c == ' ' || c == '\t';
}

static struct span take_word(struct span *line) {
    size_t len = 0;
    while (len < line->len && !is_blank(line->at[len]) && line->at[len] != '{')
        len++;
    struct span word = span_head(*line, len);
    *line = span_trim(span_after(*line, len));
    return word;
}

/* False if they never close. A label's value may hold braces, spaces and escaped quotes. */
static bool take_labels(struct span *line, struct span *labels) {
    *labels = SPAN("");
    if (!span_starts(*line, "{"))
        return true;
    bool quoted = false;
    for (size_t i = 1; i < line->len; i++) {
        if (quoted && line->at[i] == '\\') {
            i++;
        } else if (line->at[i] == '"') {
            quoted = !quoted;
        } else if (!quoted && line->at[i] == '}') {
            *labels = span_head(*line, i);
            *line = span_trim(span_after(*line, i + 1));
            return true;
        }
    }
    return false;
}

/* Some versions of SGLang spell the colon as an underscore. */
static bool is_name(struct span word, const char *name) {
    size_t i = 0;
    while (i < word.len && name[i] &&
           (word.at[i] == name[i] || (name[i] == ':' && word.at[i] == '_')))
        i++;
    return i == word.len && !name[i];
}

static void add_value(struct engine_text *text, const struct known_name *known, double value) {
    double *total = &text->reading.values[known->series];
    bool is_share = known->series == SERIES_KV_USE || known->series == SERIES_HIT_RATE;
    if (!text->names[known->series]) {
        text->names[known->series] = known->name;
        *total = 0;
    }
    if (text->names[known->series] == known->name)
        *total = is_share ? fmax(*total, fmin(value, 1)) : fmin(*total + value, VALUE_MAX);
}

/* With priorities, SGLang gives such a gauge as a total (that label empty), and again in parts. */
static bool is_repeated(const struct known_name *known, struct span labels) {
    if (known->series == SERIES_KV_TOKENS) /* each rank of one model tells of the same tokens */
        return span_contains(labels, "tp_rank=\"") && !span_contains(labels, "tp_rank=\"0\"");
    return (known->series == SERIES_WAITING || known->series == SERIES_RUNNING) &&
           span_starts(span_of(known->name), "sglang:") && span_contains(labels, "priority=\"") &&
           !span_contains(labels, "priority=\"\"");
}

/* NAN unless the label is there, and a number. */
static double label_value(struct span labels, const char *name) {
    double value;
    for (labels = span_after(labels, 1); labels.len;) {
        struct span text = span_trim(span_cut(&labels, ','));
        if (span_is(span_cut(&text, '='), name) && text.len > 2 &&
            span_to_double((struct span){text.at + 1, text.len - 2}, &value))
            return value;
    }
    return NAN;
}

/* vLLM tells the size of its KV cache in labels. */
static double value_of(const struct known_name *known, struct span labels, struct span word) {
    double value;
    if (known->series == SERIES_KV_TOKENS && known->label)
        return label_value(labels, "num_gpu_blocks") * label_value(labels, "block_size");
    return span_to_double(word, &value) ? value : NAN;
}

static void read_line(struct engine_text *text, struct span line) {
    line = span_trim(line);
    if (line.len == 0 || line.at[0] == '#')
        return;
    struct span name = take_word(&line), labels;
    if (span_ends(name, "_bucket")) /* most of a page */
        return;
    for (const struct known_name *known = known_names; known < known_names + COUNT(known_names);
         known++) {
        if (!is_name(name, known->name))
            continue;
        if (!take_labels(&line, &labels) ||
            (known->label && !span_contains(labels, known->label)) || is_repeated(known, labels))
            return;
        double value = value_of(known, labels, take_word(&line));
        if (value >= 0)
            add_value(text, known, value);
        return;
    }
}

static void end_line(struct engine_text *text) {
    if (text->line_len <= ENGINE_LINE_MAX)
        read_line(text, (struct span){text->line, text->line_len});
    text->line_len = 0;
}

void engine_text_add(struct engine_text *text, struct span piece) {
    while (piece.len) {
        size_t before = piece.len;
        struct span part = span_cut(&piece, '\n');
        if (text->line_len + part.len <= ENGINE_LINE_MAX)
            memcpy(text->line + text->line_len, part.at, part.len);
        text->line_len = MIN(text->line_len + part.len, (size_t)ENGINE_LINE_MAX + 1);
        if (part.len < before)
            end_line(text);
    }
}

bool engine_text_finish(struct engine_text *text) {
    end_line(text);
    for (size_t i = 0; i < SERIES_COUNT; i++)
        if (text->names[i])
            return true;
    return false;
}

/* A counter that fell belongs to an engine that has restarted. */
static double growth(const struct engine_reading *earlier, const struct engine_reading *now,
                     enum engine_series series) {
    double grown = earlier ? now->values[series] - earlier->values[series] : NAN;
    return grown >= 0 ? grown : NAN;
}

static double ratio(double part, double whole) {
    return whole >= 1 ? part / whole : NAN;
}

void engine_reading_compare(const struct engine_reading *earlier, const struct engine_reading *now,
                            double seconds, double figures[ENGINE_FIGURE_COUNT]) {
    double grown[SERIES_COUNT];
    for (enum engine_series series = 0; series < SERIES_COUNT; series++)
        grown[series] = growth(earlier, now, series);
    double hit_rate = ratio(grown[SERIES_HITS], grown[SERIES_QUERIES]);
    figures[ENGINE_WAITING] = now->values[SERIES_WAITING];
    figures[ENGINE_RUNNING] = now->values[SERIES_RUNNING];
    figures[ENGINE_KV_USE] = now->values[SERIES_KV_USE];
    figures[ENGINE_PREFIX_HIT_RATE] =
        isnan(hit_rate) ? now->values[SERIES_HIT_RATE] : fmin(hit_rate, 1);
    figures[ENGINE_PREEMPTIONS] = grown[SERIES_PREEMPTIONS] / seconds;
    figures[ENGINE_QUEUE_MS] = 1000 * ratio(grown[SERIES_QUEUE_SECONDS], grown[SERIES_QUEUE_COUNT]);
    figures[ENGINE_PREFILL_MS] =
        1000 * ratio(grown[SERIES_PREFILL_SECONDS], grown[SERIES_PREFILL_COUNT]);
    figures[ENGINE_DECODE_MS] =
        1000 * ratio(grown[SERIES_DECODE_SECONDS], grown[SERIES_DECODE_COUNT]);
    figures[ENGINE_PREFILL_LOAD] = grown[SERIES_PREFILL_SECONDS] / seconds;
    figures[ENGINE_DECODE_LOAD] = grown[SERIES_DECODE_SECONDS] / seconds;
    figures[ENGINE_SLOTS] = figures[ENGINE_KV_TOKENS] = NAN; /* they outlast a page */
}
