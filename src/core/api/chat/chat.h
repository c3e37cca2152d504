/* chat.h: what the files of the chat and completions codecs share. Pure functions.
 * codec.h says what each does. */
#pragma once
#include "core/api/answer/canned.h"
#include "core/api/answer/writing.h"
#include "core/api/codec.h"

/* For canned answers. */
/* clang-format off */
#define HEAD(prefix, object) \
    "{'id':'" prefix "$i','object':'" object "','created':$c,'model':'$m','choices':"
#define CHOICE(says, finish) "[{'index':0," says ",'logprobs':null,'finish_reason':" finish "}]"
#define CHAT_USAGE ",'usage':{'prompt_tokens':0,'completion_tokens':0,'total_tokens':0}"
/* clang-format on */

/* What both APIs read in a request, and how both ask for usage on a stream. */
void chat_inspect_shared(const struct members *m, struct request_facts *facts);
void chat_ask_for_usage(struct editing *e);
void chat_edit_thinking(struct editing *e);

void chat_observe_event(struct reply *reply, struct reply_step *step);
void chat_observe_whole(struct reply *reply, struct reply_step *step);
enum finish chat_finish_of(const struct jnode *choice);
void chat_visit_calls(const struct jnode *choice, tool_visitor *visit, void *context);
void chat_read_tool_answer(struct tool_answer *a, const struct jnode *json, bool is_stream);
bool chat_is_optional_usage(const struct jnode *event);
void chat_write_truncation(const struct reply *reply, const struct usage *usage, struct jdoc *doc,
                           struct buf *out);
void chat_assemble_event(struct assembly *a, const struct jnode *event);
bool chat_assemble_end(struct assembly *a, struct jdoc *scratch, size_t limit);
void chat_to_stream(const struct jnode *whole, bool wants_usage, struct buf *out);
enum resume_verdict chat_follow(struct resume *r, const struct jnode *chunk, struct jedit *edit);
void completions_to_stream(const struct jnode *whole, bool wants_usage, struct buf *out);

bool chat_decode(const struct jnode *body, struct llm_request *r);
extern const struct llm_writer chat_writer;
void chat_clean_turn(const struct jnode *message, struct history *history, struct buf *out);
bool chat_encode(struct llm_request *r, struct buf *out);
void chat_read(const struct jnode *reply, struct translator *t);
/* What Gemini takes in place of a signature, on the call of another model. */
#define NO_SIGNATURE SPAN("skip_thought_signature_validator")
/* Adds Gemini's, if it is not empty, to a tool call. */
void chat_add_signature(struct span signature, struct buf *out);

/* The members that the two codecs have alike. */
#define CHAT_REPLIES                                                                               \
    .observe_whole = chat_observe_whole, .errors_have_usage = true,                                \
    .write_error = api_error_write_openai, .generates = true, .choices = "choices",                \
    .finish_of = chat_finish_of, .read_tool_answer = chat_read_tool_answer,                        \
    .stream_end = "data: [DONE]\n\n", .observe_event = chat_observe_event,                         \
    .is_optional_usage = chat_is_optional_usage, .write_truncation = chat_write_truncation,        \
    .assemble_event = chat_assemble_event, .assemble_end = chat_assemble_end,                      \
    .follow = chat_follow
