#include "core/api/answer/canned.h"

#include "lib/json/write.h"

/* In these patterns ' stands for ", $i for the id, $m for the model, $c for the time and $t for the
 * text. */
/* clang-format off */
#define HEAD(prefix, object) \
    "{'id':'" prefix "$i','object':'" object "','created':$c,'model':'$m','choices':"
#define CHOICE(says, finish) "[{'index':0," says ",'logprobs':null,'finish_reason':" finish "}]"
#define CHAT_USAGE ",'usage':{'prompt_tokens':0,'completion_tokens':0,'total_tokens':0}"
#define CHAT_CHUNK(rest) "data: " HEAD("chatcmpl-", "chat.completion.chunk") rest "}\n\n"
#define LEGACY_CHUNK(rest) "data: " HEAD("cmpl-", "text_completion") rest "}\n\n"

#define EVENT(type, rest) "event: " type "\ndata: {'type':'" type "'" rest "}\n\n"

#define MESSAGE(content, reason) \
    "{'id':'msg_$i','type':'message','role':'assistant','model':'$m','content':[" content "]," \
    "'stop_reason':" reason ",'stop_sequence':null,'usage':{'input_tokens':0,'output_tokens':0}}"

#define PART(text) "{'type':'output_text','annotations':[],'logprobs':[],'text':'" text "'}"
#define ITEM(status, parts) \
    "{'id':'msg_$i','type':'message','role':'assistant','status':'" status "'," \
    "'content':[" parts "]}"
#define RESPONSE(status, output, usage) \
    "{'id':'resp_$i','object':'response','created_at':$c,'status':'" status "','model':'$m'," \
    "'error':null,'incomplete_details':null,'instructions':null,'metadata':{},'tools':[]," \
    "'tool_choice':'auto','parallel_tool_calls':true,'temperature':null,'top_p':null," \
    "'output':[" output "],'usage':" usage "}"
#define WHOLE_RESPONSE RESPONSE("completed", ITEM("completed", PART("$t")), \
    "{'input_tokens':0,'input_tokens_details':{'cached_tokens':0,'cache_write_tokens':0}," \
    "'output_tokens':0,'output_tokens_details':{'reasoning_tokens':0},'total_tokens':0}")
#define STEP(number, type, rest) EVENT("response." type, ",'sequence_number':" #number "," rest)
#define IN_PART "'item_id':'msg_$i','output_index':0,'content_index':0,"

static const struct {
    const char *whole, *stream, *usage, *end;
} patterns[API_COUNT] = {
    [API_CHAT] = {
        HEAD("chatcmpl-", "chat.completion")
            CHOICE("'message':{'role':'assistant','content':'$t','refusal':null}", "'stop'")
            CHAT_USAGE "}",
        CHAT_CHUNK(CHOICE("'delta':{'role':'assistant','content':''}", "null"))
        CHAT_CHUNK(CHOICE("'delta':{'content':'$t'}", "null"))
        CHAT_CHUNK(CHOICE("'delta':{}", "'stop'")),
        CHAT_CHUNK("[]" CHAT_USAGE),
        "data: [DONE]\n\n"},
    [API_COMPLETIONS] = {
        HEAD("cmpl-", "text_completion") CHOICE("'text':'$t'", "'stop'") CHAT_USAGE "}",
        LEGACY_CHUNK(CHOICE("'text':'$t'", "'stop'")),
        LEGACY_CHUNK("[]" CHAT_USAGE),
        "data: [DONE]\n\n"},
    [API_RESPONSES] = {
        WHOLE_RESPONSE,
        STEP(0, "created", "'response':" RESPONSE("in_progress", "", "null"))
        STEP(1, "in_progress", "'response':" RESPONSE("in_progress", "", "null"))
        STEP(2, "output_item.added", "'output_index':0,'item':" ITEM("in_progress", ""))
        STEP(3, "content_part.added", IN_PART "'part':" PART(""))
        STEP(4, "output_text.delta", IN_PART "'logprobs':[],'delta':'$t'")
        STEP(5, "output_text.done", IN_PART "'logprobs':[],'text':'$t'")
        STEP(6, "content_part.done", IN_PART "'part':" PART("$t"))
        STEP(7, "output_item.done", "'output_index':0,'item':" ITEM("completed", PART("$t"))),
        NULL,
        STEP(8, "completed", "'response':" WHOLE_RESPONSE)},
    [API_MESSAGES] = {
        MESSAGE("{'type':'text','text':'$t'}", "'end_turn'"),
        EVENT("message_start", ",'message':" MESSAGE("", "null"))
        EVENT("content_block_start", ",'index':0,'content_block':{'type':'text','text':''}")
        EVENT("content_block_delta", ",'index':0,'delta':{'type':'text_delta','text':'$t'}")
        EVENT("content_block_stop", ",'index':0")
        EVENT("message_delta", ",'delta':{'stop_reason':'end_turn','stop_sequence':null},"
                               "'usage':{'output_tokens':0}"),
        NULL,
        EVENT("message_stop", "")},
};
/* clang-format on */

struct blanks {
    struct span id, model, text;
    int64_t unix_s;
};

static void fill(const char *pattern, const struct blanks *blanks, struct buf *out) {
    for (const char *at = pattern; at && *at; at++) {
        if (*at != '$')
            buf_add_char(out, *at == '\'' ? '"' : *at);
        else if (*++at == 'c')
            buf_add_int(out, blanks->unix_s);
        else
            jwrite_inner(out, *at == 'i' ? blanks->id : *at == 'm' ? blanks->model : blanks->text);
    }
}

void canned_write(enum api api, bool stream, bool wants_usage, struct span model, struct span id,
                  int64_t unix_s, struct span text, struct buf *out) {
    INVARIANT(api != API_EMBEDDINGS);
    struct blanks blanks = {id, model, text, unix_s};
    fill(stream ? patterns[api].stream : patterns[api].whole, &blanks, out);
    if (stream && wants_usage)
        fill(patterns[api].usage, &blanks, out);
    if (stream)
        fill(patterns[api].end, &blanks, out);
}
