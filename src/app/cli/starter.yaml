# pacer's configuration. "pacer check" validates it, and "pacer serve" runs it.
listen: 127.0.0.1:4100
data_dir: pacer-data          # traces go here, relative to this file

upstreams:
  openai:
    url: https://api.openai.com/v1
    api_key: ${OPENAI_API_KEY}
  # anthropic:                # a second provider, for when the first one fails
  #   url: https://api.anthropic.com/v1
  #   api_key: ${ANTHROPIC_API_KEY}
  # local:
  #   url: http://127.0.0.1:8000/v1
  #   kind: vllm              # or sglang, llamacpp, ollama, tgi

# Their prices and limits are built in: "pacer models" shows them.
models:
  fast:
    upstream: openai
    name: gpt-4.1-mini
  careful:
    upstream: openai
    name: gpt-4.1
    # price: {input: 2.00, output: 8.00}   # USD a million tokens, if yours differ
  # spare:
  #   upstream: anthropic
  #   name: claude-sonnet-5

# A workflow is one feature of your product, with one budget.
# A call picks it by sending its name as the model.
workflows:
  rewrite:                    # someone is waiting in mid-sentence
    models: [fast]
    max_ttft_ms: 800          # a target for the first token; a miss is recorded
    max_total_ms: 5000        # a hard deadline
    max_input_tokens: 2000    # longer input is refused
    max_output_tokens: 120    # a request may ask for less
    error_budget: 2%          # the share of calls that may fail or miss a target

  error_explanation:
    models: [fast]
    max_ttft_ms: 1500
    max_total_ms: 10000
    max_input_tokens: 4000
    max_output_tokens: 250
    error_budget: 2%
    instructions: Give the likeliest cause first, then the fix.   # joins the system prompt

  support_answer:
    models: [careful]         # [careful, spare] turns to spare if careful fails or lags
    max_ttft_ms: 2500
    max_tpot_ms: 35           # a target for the time per output token
    max_total_ms: 30000
    max_input_tokens: 9000
    max_output_tokens: 700
    error_budget: 2%
    # fallback_reply:         # the answer when every model has failed
    #   text: Sorry, we cannot answer right now. Please try again in a few minutes.

  technical_plan:
    models: [careful]
    max_ttft_ms: 4000
    max_total_ms: 60000
    max_input_tokens: 16000
    max_output_tokens: 1200
    error_budget: 2%
    on_deadline: truncate     # finish as if out of tokens, and keep the text

  background_report:          # nobody is watching
    class: background         # queue behind other calls, and never hedge
    models: [fast]
    max_ttft_ms: 60000
    max_total_ms: 900000
    max_input_tokens: 100000
    max_output_tokens: 4000

# Your plans. A call names one in x-pacer-tier, or else is in the tier "default".
tiers:
  free: {weight: 1}           # a tenant's share of a full queue
  pro: {weight: 4}
  enterprise: {weight: 8}

# Alerts go to the log and the dashboard. To be told as well, name a webhook in "notify".
webhooks:
  # oncall:
  #   url: https://hooks.slack.com/services/YOUR/WEBHOOK/PATH
  #   format: slack           # or json, with a secret to sign it

alerts:
  - name: slow_first_token
    metric: ttft_ms.p95       # any column of "pacer report"
    above: 3000
    for: 10m
    workflow: [rewrite, error_explanation, support_answer]
    by: workflow              # each is watched by itself
    # notify: oncall

  - name: costlier_successes
    metric: cost_per_success
    above_baseline: 30%
    baseline: 7d
    window: 1h
    by: workflow
    # notify: oncall

  - name: timeouts
    metric: timeout_rate
    above: 2%
    window: 30m
    min_calls: 50
    tier: [pro, enterprise, default]   # the paid tiers, and calls that name none
    by: tier
    # notify: oncall

  - name: retries
    metric: retry_rate
    above: 10%
    for: 5m
    by: workflow
    # notify: oncall

  - name: error_budget_burn
    metric: burn_rate         # at 1, a workflow uses exactly its error_budget
    above: 6
    window: 1h
    min_calls: 50
    by: workflow
    # notify: oncall
