#include "core/api/finish.h"

/* Case does not matter. Each comment gives its rows' source. */
static const struct {
    const char *name;
    enum finish finish;
} reasons[] = {
    /* openai-python: ChatCompletion, Response and its IncompleteDetails. */
    {"stop", FINISH_STOP},
    {"tool_calls", FINISH_TOOL_CALL},
    {"function_call", FINISH_TOOL_CALL},
    {"length", FINISH_LENGTH},
    {"content_filter", FINISH_FILTER},
    {"completed", FINISH_STOP},
    {"max_output_tokens", FINISH_LENGTH},
    {"incomplete", FINISH_UNFINISHED},
    {"queued", FINISH_UNFINISHED},
    {"in_progress", FINISH_UNFINISHED},
    {"max_messages", FINISH_UNFINISHED},
    {"steered", FINISH_UNFINISHED},
    {"reasoning_deadline_exceeded", FINISH_UNFINISHED},
    {"failed", FINISH_FAILED},
    {"cancelled", FINISH_FAILED},
    /* A recorded reply of Responses. */
    {"complete", FINISH_STOP},
    /* anthropic-sdk-python, BetaStopReason. */
    {"end_turn", FINISH_STOP},
    {"stop_sequence", FINISH_STOP},
    {"tool_use", FINISH_TOOL_CALL},
    {"max_tokens", FINISH_LENGTH},
    {"model_context_window_exceeded", FINISH_LENGTH},
    {"refusal", FINISH_FILTER},
    {"pause_turn", FINISH_UNFINISHED},
    {"compaction", FINISH_UNFINISHED},
    {"server_timeout", FINISH_UNFINISHED},
    {"schema_enforcement_failed", FINISH_UNFINISHED},
    /* The SDKs of Mistral (the first two) and Together; TGI's router. */
    {"model_length", FINISH_LENGTH},
    {"error", FINISH_FAILED},
    {"eos", FINISH_STOP},
    {"eos_token", FINISH_STOP},
    /* SGLang's and vLLM's protocols; the API references of DeepSeek and Z.ai (the last two). */
    {"abort", FINISH_FAILED},
    {"insufficient_system_resource", FINISH_FAILED},
    {"sensitive", FINISH_FILTER},
    {"network_error", FINISH_FAILED},
    /* google-genai's FinishReason and BlockedReason. */
    {"safety", FINISH_FILTER},
    {"recitation", FINISH_FILTER},
    {"prohibited_content", FINISH_FILTER},
    {"language", FINISH_FILTER},
    {"blocklist", FINISH_FILTER},
    {"spii", FINISH_FILTER},
    {"image_safety", FINISH_FILTER},
    {"image_prohibited_content", FINISH_FILTER},
    {"image_recitation", FINISH_FILTER},
    {"model_armor", FINISH_FILTER},
    {"escalation", FINISH_FILTER},
    {"unexpected_tool_call", FINISH_TOOL_CALL}, /* a recorded one has the call */
    {"continuation", FINISH_UNFINISHED},
    {"too_many_tool_calls", FINISH_UNFINISHED},
    {"malformed_function_call", FINISH_FAILED},
    {"malformed_response", FINISH_FAILED},
    {"missing_thought_signature", FINISH_FAILED},
    {"pup_limited_disabled", FINISH_FAILED},
    /* botocore's StopReason. */
    {"malformed_model_output", FINISH_FAILED},
    {"malformed_tool_use", FINISH_FAILED},
    {"content_filtered", FINISH_FILTER},
    {"guardrail_intervened", FINISH_FILTER},
};

enum finish finish_of(const struct jnode *reason) {
    struct span name = jnode_inner(reason);
    for (size_t i = 0; name.len && i < COUNT(reasons); i++)
        if (span_is_nocase(name, reasons[i].name))
            return reasons[i].finish;
    return name.len ? FINISH_UNKNOWN : FINISH_NONE;
}
