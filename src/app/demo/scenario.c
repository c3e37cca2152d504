#include "app/demo/scenario.h"
#include "app/demo/script.h"

struct sim_options demo_engine_options(enum demo_engine engine) {
    struct sim_options options = sim_default_options(PROFILE_H100);
    options.plan.output_tokens = 12; /* calls ask for more with min_tokens */
    if (engine == DEMO_HOSTED) {
        options.engine.scripted = true;
        options.engine.ttft_ms = 320;
        options.engine.tpot_ms = 14;
        options.delay_ms = 40;
    }
    return options;
}

void demo_write_config(const int ports[DEMO_ENGINE_COUNT], struct buf *out) {
    buf_printf(
        out,
        "upstreams:\n"
        "  gpus: {url: 'http://127.0.0.1:%d/v1', kind: vllm, forward_headers: [x-sim-fault]}\n"
        "  hosted: {url: 'http://127.0.0.1:%d/v1', forward_headers: [x-sim-fault],\n"
        "           breaker: {cooldown: 1s}}\n",
        ports[DEMO_GPUS], ports[DEMO_HOSTED]);
    buf_add_text(out,
                 "models:\n"
                 "  sim-small: {upstream: gpus, price: {input: 0.10, output: 0.40}}\n"
                 "  sim-large: {upstream: hosted, price: {input: 2.00, output: 8.00}}\n"
                 "  sim-chat: {upstream: hosted, price: {input: 0.40, output: 1.60}}\n"
                 "  sim-embed: {upstream: gpus, price: {input: 0.02, output: 0}}\n"
                 "workflows:\n"
                 "  autocomplete:\n"
                 "    models: [sim-small]\n"
                 "    class: realtime\n"
                 "    max_ttft_ms: 250\n"
                 "    max_tpot_ms: 30\n"
                 "    max_total_ms: 1000\n"
                 "    max_output_tokens: 32\n"
                 "  rewrite:\n"
                 "    models: [sim-small, sim-large]\n"
                 "    max_ttft_ms: 500\n"
                 "    max_tpot_ms: 30\n"
                 "    max_total_ms: 4000\n"
                 "    max_output_tokens: 120\n"
                 "    on_deadline: truncate\n"
                 "  support_answer:\n"
                 "    models: [sim-large, sim-small]\n"
                 "    max_ttft_ms: 1000\n"
                 "    max_total_ms: 6000\n"
                 "    max_stall_ms: 1000\n"
                 "    max_input_tokens: 4000\n"
                 "    max_output_tokens: 250\n"
                 "    cache: {ttl: 10m}\n"
                 "  ticket_summary:\n"
                 "    models: [sim-large, sim-small]\n"
                 "    max_total_ms: 4000\n"
                 "    max_output_tokens: 150\n"
                 "    accept: {finished: true}\n"
                 "    experiment: {set: {models: [sim-small]}, mode: shadow, share: 100%,\n"
                 "                 margin: 15%, max_usd: 5}\n"
                 "  " DEMO_SLOWED_WORKFLOW ":\n"
                 "    models: [sim-chat]\n"
                 "    max_ttft_ms: 1000\n"
                 "    max_output_tokens: 100\n"
                 "  search_index:\n"
                 "    models: [sim-embed]\n"
                 "    max_total_ms: 1000\n"
                 "  order_agent:\n"
                 "    models: [sim-small]\n"
                 "    max_tpot_ms: 30\n"
                 "    max_total_ms: 10000\n"
                 "    max_output_tokens: 200\n"
                 "    run: {target_ms: 1500, max_calls: 8, max_repeats: 2, on_limit: wrap_up}\n"
                 "  bulk_report: {class: background, models: [sim-small], max_output_tokens: 200}\n"
                 "  refund: {models: [sim-small], approval: {tools: [issue_refund]}}\n"
                 "alerts:\n"
                 "  - {name: slow feature, metric: end_to_end_ms.p95, above: 1500,\n"
                 "     workflow: order_agent, window: 20s, min_calls: 10}\n");
}
