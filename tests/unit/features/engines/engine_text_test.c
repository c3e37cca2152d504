#include "features/engines/engine_text.h"

#include "stored.h"

static struct engine_reading read_page(const char *page) {
    struct engine_text text;
    engine_text_init(&text);
    for (struct span rest = span_of(page); rest.len; rest = span_after(rest, 7))
        engine_text_add(&text, span_head(rest, 7));
    assert_true(engine_text_finish(&text));
    return text.reading;
}

/* `want` lists the figures in their order, up to the engine's size. */
static void expect_figures(const char *earlier, const char *now, const char *want) {
    struct engine_reading first = read_page(earlier), second = read_page(now);
    struct buf got = buf_with_limit(KIB);
    double figures[ENGINE_FIGURE_COUNT];
    engine_reading_compare(&first, &second, 2, figures);
    for (size_t i = 0; i < ENGINE_SLOTS; i++) {
        if (isnan(figures[i]))
            buf_add_text(&got, "- ");
        else
            buf_printf(&got, "%g ", figures[i]);
    }
    assert_span_equal(span_trim(buf_span(&got)), want);
    buf_free(&got);
}

#define VLLM(n)                                                                                    \
    "vllm:num_requests_waiting{engine=\"0\"} 1\r\nvllm:num_requests_waiting{engine=\"1\"} 2.0\n"   \
    "vllm:num_requests_waiting_by_reason{reason=\"capacity\"} 3\n"                                 \
    "vllm:num_requests_running 4 1700000000000\n"                                                  \
    "vllm:kv_cache_usage_perc{engine=\"0\"} 0.5\nvllm:kv_cache_usage_perc{engine=\"1\"} 0.75\n"    \
    "vllm:prefix_cache_hits_total " n "\nvllm:gpu_prefix_cache_hits_total " n "\n"                 \
    "vllm:prefix_cache_queries_total " n "0\nvllm:num_preemptions_total " n "\n"                   \
    "vllm:request_queue_time_seconds_bucket{le=\"1\"} 99\n"                                        \
    "vllm:request_queue_time_seconds_sum " n "\nvllm:request_queue_time_seconds_count " n "0\n"    \
    "vllm:request_prefill_time_seconds_sum " n "\nvllm:request_prefill_time_seconds_count " n      \
    "e2\nvllm:request_decode_time_seconds_sum " n "\nvllm:request_decode_time_seconds_count " n

static void test_each_engine(void **state) {
    (void)state;
    expect_figures(VLLM("1"), VLLM("5"), "3 4 0.75 0.1 2 100 10 1000 2 2");
    expect_figures("sglang:per_stage_req_latency_seconds_sum{stage=\"prefill_forward\"} 1\n"
                   "sglang:per_stage_req_latency_seconds_count{stage=\"prefill_forward\"} 1\n",
                   "sglang:num_queue_reqs{a=\"x\\\"} y\"} 6\nsglang_num_running_reqs 7\n"
                   "sglang:token_usage 0.25\nsglang:cache_hit_rate 0.5\n"
                   "sglang:per_stage_req_latency_seconds_sum{stage=\"decode_prepare\"} 50\n"
                   "sglang:per_stage_req_latency_seconds_sum{stage=\"prefill_forward\"} 2\n"
                   "sglang:per_stage_req_latency_seconds_count{stage=\"prefill_forward\"} 5\n",
                   "6 7 0.25 0.5 - - 250 - 0.5 -");
    expect_figures(
        "sglang:num_queue_reqs 0",
        "sglang:num_queue_reqs{priority=\"\"} 10\nsglang:num_queue_reqs{priority=\"0\"} 6\n"
        "sglang:num_queue_reqs{priority=\"5\"} 4\nsglang:num_running_reqs{priority=\"0\"} 3\n"
        "sglang:num_running_reqs{priority=\"\"} 3\n",
        "10 3 - - - - - - - -");
    expect_figures("tgi_request_queue_duration_sum 0\ntgi_request_queue_duration_count 0",
                   "tgi_queue_size 1\ntgi_batch_current_size 2\n"
                   "tgi_request_queue_duration_sum 3\ntgi_request_queue_duration_count 2",
                   "1 2 - - - 1500 - - - -");
    expect_figures("llamacpp:prompt_seconds_total 1\nllamacpp:tokens_predicted_seconds_total 1",
                   "llamacpp:prompt_seconds_total 2\nllamacpp:tokens_predicted_seconds_total 4\n"
                   "llamacpp:requests_processing 1\nllamacpp:requests_deferred 0\n",
                   "0 1 - - - - - - 0.5 1.5");
}

static void test_the_size_of_the_kv_cache(void **state) {
    (void)state;
    static const struct {
        const char *page;
        double tokens;
    } rows[] = {
        {"vllm:cache_config_info{mamba_block_size=\"7\",block_size=\"16\",num_gpu_blocks=\"100\","
         "num_gpu_blocks_override=\"None\"} 1.0",
         1600},
        {"vllm:num_requests_running "
         "1\nvllm:cache_config_info{block_size=\"16\",num_gpu_blocks=\"None\"} 1",
         NAN},
        {"sglang:max_total_num_tokens{tp_rank=\"0\"} "
         "5000\nsglang:max_total_num_tokens{tp_rank=\"1\"} 5000",
         5000},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        double tokens = read_page(rows[i].page).values[SERIES_KV_TOKENS];
        assert_true(isnan(rows[i].tokens) ? isnan(tokens) : tokens == rows[i].tokens);
    }
}

static void test_a_restart_gives_no_rates(void **state) {
    (void)state;
    expect_figures(VLLM("5"), VLLM("1"), "3 4 0.75 - - - - - - -");
}

static void test_bad_lines_are_passed_over(void **state) {
    (void)state;
    struct buf page = buf_with_limit(MIB);
    buf_printf(&page, "tgi_queue_size 1%*s\n", ENGINE_LINE_MAX, "");
    buf_add_text(&page, "tgi_queue_size NaN\ntgi_queue_size +Inf\ntgi_queue_size -1\n"
                        "tgi_queue_size\ntgi_queue_size{a=\"} 1\n# tgi_queue_size 1\n"
                        "tgi_queue_size 1e999\n  tgi_queue_size {}\t8\n");
    assert_true(read_page(buf_text(&page)).values[SERIES_WAITING] == 8);
    buf_free(&page);
}

static void add_waiting(void *context, const struct engine_sample *sample) {
    assert_span_equal(sample->upstream, "gpus");
    assert_true(sample->replica == 2 && isnan(sample->figures[ENGINE_RUNNING]));
    *(double *)context += sample->figures[ENGINE_WAITING];
}

static double stored_waiting(void) {
    double sum = 0;
    struct database db = open_reader();
    engine_samples_scan(&db, ALL_TIME, 100, add_waiting, &sum);
    database_close(&db);
    return sum;
}

static void test_samples_last_as_long_as_traces(void **state) {
    (void)state;
    struct store *store = open_store(KEEP_ALL, 1);
    for (int day = 0; day < 3; day++)
        engine_samples_add(store, 0,
                           &(struct engine_sample){
                               SPAN("gpus"), 2, start_us + day * US_PER_DAY, {day + 0.5, NAN}});
    store_close(store);
    apply_retention(KEEP_ALL, 3 * US_PER_DAY);
    assert_true(stored_waiting() == 4.5);
    struct retention retention = KEEP_ALL;
    retention.traces_ms = 36 * US_PER_HOUR / 1000;
    apply_retention(retention, 3 * US_PER_DAY);
    assert_true(stored_waiting() == 2.5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_engine),
        cmocka_unit_test(test_the_size_of_the_kv_cache),
        cmocka_unit_test(test_a_restart_gives_no_rates),
        cmocka_unit_test(test_bad_lines_are_passed_over),
        scratch_test(test_samples_last_as_long_as_traces),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
