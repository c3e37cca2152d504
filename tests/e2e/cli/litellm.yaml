# Most of what the importer reads. Its URLs are variables, for the tests' own servers.
x-east: &east
  api_base: os.environ/EAST
  api_key: sk-canary-east
x-quick: &quick {timeout: 20, num_retries: 0}

model_list:
  - model_name: chat
    litellm_params: {<<: [*east, *quick], model: openai/gpt-4.1, weight: 3, temperature: 0.2}
  - model_name: chat
    litellm_params:
      <<: *quick
      model: hosted_vllm/meta-llama/Llama-3.1-8B
      litellm_credential_name: west
      weight: 1
      extra_headers: {X-Title: 'a: "b" ${c}', X-Token: canary-header}
  - model_name: 'yes: "no" #é'
    litellm_params: {<<: *east, model: "openai/${odd}: name", rpm: 1_000, tpm: os.environ/TPM}
    model_info: {input_cost_per_token: 1e-6, output_cost_per_token: 0.000002, max_output_tokens: 99}
  - model_name: "007"
    litellm_params: {model: azure/prod, api_base: os.environ/WEST, api_version: 2024-10-21}
    model_info: {base_model: azure/gpt-4o}
  - model_name: slow
    litellm_params: {<<: *east, model: openai/gpt-4o, timeout: 0.2}
  - model_name: "anthropic/*"
    litellm_params: {model: "anthropic/*", api_base: os.environ/CLAUDE}
  - model_name: "team-*-x"
    litellm_params: {<<: *east, model: "openai/gpt-*"}
  - model_name: broken

credential_list:
  - credential_name: west
    credential_values: {api_base: os.environ/WEST, api_key: canary-west}

router_settings:
  fallbacks: [{chat: [anthropic/claude-sonnet-5, nobody]}, {slow: ["007"]}]
  model_group_alias: {gpt-4: chat}
  allowed_fails: 999
  cooldown_time: 30
  redis_password: canary-redis

litellm_settings: {set_verbose: true}
litellm_settings:
  max_budget: 700
  budget_duration: 7d
  callbacks: [{langfuse: canary-callback}]
  slip: {a: b}
  api_key:canary-slip:

general_settings:
  master_key: sk-canary-master-0123456789
  database_url: postgres://litellm:canary@db/litellm

environment_variables:
  AZURE_API_KEY: canary-azure
