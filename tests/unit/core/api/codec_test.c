/* What every codec must do. A new API needs a row in `fixtures`, and fails here without one. */
#include "answers.h"

#include "core/api/accept.h"
#include "core/api/answer/canned.h"
#include "core/api/codec.h"
#include "core/api/provider_error.h"
#include "core/api/tool_answer.h"
#include "translations.h"

#define SCHEMA "{'type':'object','properties':{'x':{'type':'integer'}}}"
#define CHUNK(object, choice)                                                                      \
    "{'id':'i','object':'" object "','created':1,'model':'m','choices':[" choice
#define CHAT(delta, finish)                                                                        \
    CHUNK("chat.completion.chunk",                                                                 \
          "{'index':0,'delta':{" delta "},'logprobs':null,'finish_reason':" finish "}]}\n")
#define USAGE "'usage':{'prompt_tokens':3,'completion_tokens':2}"
#define ITEM "{'id':'1','type':'message','content':[{'type':'output_text','text':'ab'}]}"
#define RESPONSE                                                                                   \
    "{'id':'i','model':'m','status':'completed','output':[" ITEM                                   \
    "],'usage':{'input_tokens':3,'output_tokens':2}}"

/* clang-format off */
static const struct fixture {
    /* Asks model "m" about "hello", streamed and with a cap of 100 if the API has those. */
    const char *request;
    /* The same for model "x", with a cap of 50, the instructions "be", and usage. */
    const char *edited;
    const char *mistyped;       /* a member of its own that cannot be `true` */
    const char *whole, *stream; /* one reply, "i", that says "ab" in 2 tokens after 3 */
    const char *rich;           /* a reply with all that the API has but tool calls */
    const char *tools, *call;   /* offers the tool f, and calls it with {"x":%s} */
} fixtures[API_COUNT] = {
    [API_CHAT] = {
        "{'model':'m','stream':true,'max_tokens':100,'messages':[{'role':'user','content':'hello'}]}",
        "{'model':'x','stream':true,'max_tokens':50,'stream_options':{'include_usage':true},"
        "'messages':[{'role':'system','content':'be'},{'role':'user','content':'hello'}]}",
        "max_completion_tokens",
        CHUNK("chat.completion", "{'index':0,'logprobs':null,'finish_reason':'stop',"
              "'message':{'role':'assistant','content':'ab','refusal':null}}],") USAGE "}",
        CHAT("'role':'assistant','content':'a'", "null") CHAT("'content':'b'", "null")
        CHAT("", "'stop'") CHUNK("chat.completion.chunk", "],") USAGE "}\n[DONE]\n",
        "{'id':'c','object':'chat.completion','created':1,'model':'m','x':[1,\n2],'choices':["
        "{'index':0,'message':{'role':'assistant','content':'a\\n\\ndata: b','refusal':null,"
        "'reasoning_content':'hm'},'logprobs':{'content':[{'token':'a','bytes':[97]}]},"
        "'finish_reason':'stop'},\r\n"
        "{'index':1,'message':{'role':'assistant','content':null,'refusal':'no'},'logprobs':null,"
        "'finish_reason':'length','stop_reason':7}],'usage':{'prompt_tokens':3}}",
        "{'tools':[{'type':'function','function':{'name':'f','parameters':" SCHEMA "}}]}",
        "{'choices':[{'finish_reason':'tool_calls','message':{'tool_calls':[{'id':'c',"
        "'function':{'name':'f','arguments':'{\\'x\\':%s}'}}]}}]}"},
    [API_COMPLETIONS] = {
        "{'model':'m','stream':true,'max_tokens':100,'prompt':'hello'}",
        "{'model':'x','stream':true,'max_tokens':50,'stream_options':{'include_usage':true},"
        "'prompt':'hello'}",
        "n",
        CHUNK("text_completion", "{'index':0,'text':'ab','logprobs':null,'finish_reason':'stop'}],")
        USAGE "}",
        CHUNK("text_completion", "{'index':0,'text':'a'}]}\n")
        CHUNK("text_completion", "{'index':0,'text':'b','finish_reason':'stop'}],") USAGE "}\n"
        "[DONE]\n",
        "{'id':'c','object':'text_completion','created':1,'model':'m','choices':[{'index':0,\n"
        "'text':'a','logprobs':null,'finish_reason':'stop'}],'usage':{'prompt_tokens':3}}",
        NULL, NULL},
    [API_RESPONSES] = {
        "{'model':'m','stream':true,'max_output_tokens':100,'input':'hello'}",
        "{'model':'x','stream':true,'max_output_tokens':50,'input':'hello','instructions':'be'}",
        "max_output_tokens",
        RESPONSE,
        "{'type':'response.created','response':{'id':'i','model':'m'}}\n"
        "{'type':'response.output_item.added','output_index':0,'item':{'id':'1','type':'message'}}\n"
        "{'type':'response.output_text.delta','output_index':0,'delta':'a'}\n"
        "{'type':'response.output_text.delta','output_index':0,'delta':'b'}\n"
        "{'type':'response.output_item.done','output_index':0,'item':" ITEM "}\n"
        "{'type':'response.completed','response':" RESPONSE "}\n",
        "{'id':'r','object':'response','status':'incomplete','model':'m','output':["
        "{'id':'1','type':'reasoning','summary':[{'type':'summary_text','text':'hm'}]},\n"
        "{'id':'2','type':'message','status':'incomplete','content':[{'type':'output_text',"
        "'text':'a','annotations':[]},{'type':'refusal','refusal':'no'},{'type':'novel'}]}],"
        "'incomplete_details':{'reason':'max_output_tokens'},'usage':{'input_tokens':3}}",
        "{'tools':[{'type':'function','name':'f','parameters':" SCHEMA "}]}",
        "{'status':'completed','output':[{'type':'function_call','call_id':'c','name':'f',"
        "'arguments':'{\\'x\\':%s}'}]}"},
    [API_EMBEDDINGS] = {
        "{'model':'m','stream':true,'input':'hello'}", "{'model':'x','stream':true,'input':'hello'}", "input",
        "{'id':'i','model':'m','data':[],'usage':{'prompt_tokens':3}}", NULL, NULL, NULL, NULL},
    [API_MESSAGES] = {
        "{'model':'m','stream':true,'max_tokens':100,'messages':[{'role':'user','content':'hello'}]}",
        "{'model':'x','stream':true,'max_tokens':50,'system':'be',"
        "'messages':[{'role':'user','content':'hello'}]}",
        "thinking",
        "{'id':'i','type':'message','model':'m','content':[{'type':'text','text':'ab'}],"
        "'stop_reason':'end_turn','stop_sequence':null,"
        "'usage':{'input_tokens':3,'output_tokens':2}}",
        "{'type':'message_start','message':{'id':'i','model':'m','usage':{'input_tokens':3}}}\n"
        "{'type':'content_block_start','index':0,'content_block':{'type':'text','text':''}}\n"
        "{'type':'content_block_delta','index':0,'delta':{'type':'text_delta','text':'a'}}\n"
        "{'type':'content_block_delta','index':0,'delta':{'type':'text_delta','text':'b'}}\n"
        "{'type':'content_block_stop','index':0}\n"
        "{'type':'message_delta','delta':{'stop_reason':'end_turn','stop_sequence':null},"
        "'usage':{'output_tokens':2}}\n"
        "{'type':'message_stop'}\n",
        "{'id':'m','type':'message','role':'assistant','model':'m','content':["
        "{'type':'thinking','thinking':'hm','signature':'s'},{'type':'redacted_thinking','data':'d'},"
        "{'type':'text','text':'a','citations':[{'cited_text':'b'},\n{'cited_text':'c'}]}],"
        "'stop_reason':'stop_sequence','stop_sequence':'.','usage':{'input_tokens':3,"
        "'output_tokens':4}}",
        "{'tools':[{'name':'f','input_schema':" SCHEMA "}]}",
        "{'stop_reason':'tool_use','content':[{'type':'tool_use','id':'c','name':'f',"
        "'input':{'x':%s}}]}"},
};
/* clang-format on */

static const struct request_shape shape = {.model = {"x", 1},
                                           .max_output_tokens = 50,
                                           .thinking = {EFFORT_UNSET, NONE},
                                           .instructions = {"be", 2},
                                           .add_usage = true};

static const char *text_of(enum api api, const char *whole) {
    struct buf text = buf_with_limit(KIB);
    answer_add_text(api, scanned(whole), &text);
    return keep(&text);
}

static struct request_facts inspected(enum api api, const char *request, const char *model,
                                      int64_t cap) {
    struct request_facts facts;
    struct request_names names;
    struct buf text = buf_with_limit(KIB);
    assert_true(request_read(api, scanned(request), &facts, &names, &(struct error){0}));
    assert_true(jnode_is(names.model, model));
    assert_int_equal(facts.stream, codecs[api]->generates);
    assert_int_equal(facts.max_output_tokens, codecs[api]->generates ? cap : NONE);
    assert_in_range(facts.input_tokens, 1, 20);
    request_add_newest_user_text(api, scanned(request), KIB, &text);
    assert_string_equal(keep(&text), "hello");
    return facts;
}

static void check_table(enum api api, const struct fixture *f) {
    const struct codec *c = codecs[api];
    assert_true(f->request && c->turns && c->inspect && c->observe_whole && c->write_error);
    assert_true(!c->generates ||
                (f->stream && f->rich && c->finish_of && c->add_text && c->canned &&
                 c->observe_event && c->write_truncation && c->assemble_event && c->assemble_end &&
                 c->to_stream && c->follow));
    assert_true(!c->tool_schema || (f->call && c->visit_calls && c->read_tool_answer));
    assert_true(!c->decode == !c->writer && !c->decode == !c->clean_turn);
    assert_true(!c->encode == !c->read_event && !c->encode == !c->read_body &&
                !c->encode == !c->title);
    assert_int_equal(codec_upstream_api(api, API_BIT(API_COUNT) - 1), api);
}

static const char *edited(enum api api, const char *request) {
    const struct jnode *body = scanned(request);
    struct request_facts facts;
    struct span parts[JEDIT_PARTS_MAX];
    struct buf out = buf_with_limit(KIB);
    struct error error;
    struct jedit edit;
    assert_true(request_read(api, body, &facts, &(struct request_names){0}, &error));
    jedit_init(&edit, jnode_raw(body), KIB);
    assert_true(request_edit(api, body, &facts, &shape, &edit, &(unsigned){0}, &error));
    for (size_t i = 0, count = jedit_finish(&edit, parts); i < count; i++)
        buf_add(&out, parts[i]);
    jedit_free(&edit);
    return keep(&out);
}

static void check_request(enum api api, const struct fixture *f) {
    struct request_facts facts = inspected(api, f->request, "m", 100);
    struct error error;
    assert_same_json(edited(api, f->request), f->edited);
    if (codecs[api]->generates)
        scanned(edited(api, format("{'%s':[1]}", codecs[api]->turns))); /* it is still JSON */
    inspected(api, f->edited, "x", 50);
    assert_false(request_read(api, scanned(format("{'%s':true}", f->mistyped)), &facts,
                              &(struct request_names){0}, &error));
    assert_contains(error.message, format("\"%s\" must be", f->mistyped));
}

static void assert_usual_reply(struct reply *reply) {
    bool generates = codecs[reply->api]->generates;
    struct usage usage = reply_usage(reply, 99);
    assert_true(reply->all_finished &&
                (span_is(reply->id, "i") || span_is(reply->id, "resp_pacer_1")) &&
                span_is(reply->model, "m"));
    assert_true(usage.input == 3 && usage.output == (generates ? 2 : NONE) && !usage.estimated);
    assert_true(reply->has_text == generates && !reply->has_tool_call);
    assert_int_equal(reply->finish, generates ? FINISH_STOP : FINISH_NONE);
    reply_free(reply);
}

static void assert_usual_body(enum api api, const char *whole) {
    struct jdoc doc = {.max_depth = 128};
    struct reply reply;
    reply_init(&reply, api, 1, 0, &test_memory);
    assert_int_equal(reply_read_whole(&reply, span_of(requote(whole)), &doc).verdict, REPLY_ENDS);
    assert_usual_reply(&reply);
    assert_string_equal(text_of(api, whole), codecs[api]->generates ? "ab" : "");
    jdoc_free(&doc);
}

static void check_whole(enum api api, const struct fixture *f) {
    assert_usual_body(api, f->whole);
}

static void check_error(enum api api, const struct fixture *f) {
    (void)f;
    struct api_error error = api_error_of(CODE_RATE_LIMITED, SPAN("slow"));
    struct buf out = buf_with_limit(KIB);
    api_error_write_body(&out, api, &error, SPAN("r"));
    struct provider_error read =
        provider_error_read(scanned(keep(&out)), 200, (struct quotable){0});
    assert_true(read.class == ERROR_RATE_LIMIT && jnode_is(read.message, "slow"));
}

static void check_stream(enum api api, const struct fixture *f) {
    struct jdoc doc = {.max_depth = 128};
    struct reply reply;
    struct event event;
    reply_init(&reply, api, 1, 0, &test_memory);
    for (struct span rest = span_of(stream_of(f->stream)); next_event(&rest, &event);)
        assert_int_equal(reply_read_event(&reply, &event.sse, &doc).verdict,
                         rest.len ? REPLY_GOES_ON : REPLY_ENDS);
    assert_int_equal(reply.content_events, 2);
    assert_usual_reply(&reply);
    assert_same_json(assembled(api, stream_of(f->stream)), f->whole);
    jdoc_free(&doc);
}

static void check_to_stream(enum api api, const struct fixture *f) {
    const char *const wholes[] = {f->whole, f->rich};
    for (size_t i = 0; i < COUNT(wholes); i++) {
        struct buf out = buf_with_limit(MIB);
        codecs[api]->to_stream(scanned(wholes[i]), true, &out);
        const char *stream = keep(&out);
        assert_whole_stream(api, stream);
        assert_same_json(assembled(api, stream), wholes[i]);
    }
}

/* A stream that has got to its first text can be ended there, or taken up by a second attempt. */
static void check_broken_stream(enum api api, const struct fixture *f) {
    struct jdoc doc = {.max_depth = 128};
    struct buf cut = buf_with_limit(MIB), resumed = cut;
    struct resume *resume = resume_new(api, MIB);
    struct reply reply;
    struct event event;
    reply_init(&reply, api, 1, MIB, &test_memory);
    for (struct span rest = span_of(stream_of(f->stream));
         !reply.has_text && next_event(&rest, &event);) {
        assert_false(reply_can_truncate(&reply));
        reply_read_event(&reply, &event.sse, &doc);
        resume_note(resume, event.json);
        sse_add_event(&cut, &event.sse);
    }
    buf_add(&resumed, buf_span(&cut));
    assert_true(reply_can_truncate(&reply) && resume_is_possible(resume));
    struct usage usage = reply_usage(&reply, 3);
    reply_write_truncation(&reply, &usage, &doc, &cut);
    const char *truncated = keep(&cut), *whole = assembled(api, truncated);
    assert_whole_stream(api, truncated);
    assert_string_equal(text_of(api, whole), "a");
    CODEC_EACH_CHOICE(choice, codecs[api], scanned(whole))
    assert_int_equal(codecs[api]->finish_of(choice), FINISH_LENGTH);

    resume_restart(resume);
    for (struct span rest = span_of(stream_of(f->stream)); next_event(&rest, &event);)
        assert_int_not_equal(resume_filter(resume, &event.sse, event.json, &resumed),
                             RESUME_MISMATCH);
    assert_usual_body(api, assembled(api, keep(&resumed)));
    resume_free(resume);
    reply_free(&reply);
    jdoc_free(&doc);
}

static const char awkward[] = "Sorry: \"$t\" \\ 100%s\n\ndata: é 😀";

static const char *canned(enum api api, bool stream, bool wants_usage) {
    struct buf out = buf_with_limit(MIB);
    canned_write(api, stream, wants_usage, SPAN("m\"1"), SPAN("7"), 99, span_of(awkward), &out);
    return keep(&out);
}

static void check_canned(enum api api, const struct fixture *f) {
    (void)f;
    const char *whole = canned(api, false, false), *stream = canned(api, true, true);
    assert_string_equal(text_of(api, whole), awkward);
    assert_true(jnode_is(jnode_get(scanned(whole), "model"), "m\"1"));
    assert_whole_stream(api, stream);
    assert_same_json(assembled(api, stream), whole);
    assert_int_equal(!strstr(canned(api, true, false), "usage"),
                     codecs[api]->is_optional_usage != NULL);
}

static const char *call_with(const struct fixture *f, const char *x) {
    const char *blank = strstr(f->call, "%s");
    return requote(format("%.*s%s%s", (int)(blank - f->call), f->call, x, blank + 2));
}

static void check_tool_call(enum api api, const struct fixture *f) {
    struct error why;
    struct accept *accept =
        accept_new(&(struct accept_settings){.finished = true, .tool_calls = true}, &why);
    assert_true(accept_check(accept, api, scanned(f->tools), scanned(call_with(f, "1")), &why));
    assert_false(accept_check(accept, api, scanned(f->tools), scanned(call_with(f, "true")), &why));
    assert_contains(why.message, "whose input");
    accept_free(accept);
    struct tool_answer answer;
    tool_answer_init(&answer, api);
    tool_answer_read(&answer, span_of(call_with(f, "1")), false);
    assert_true(answer.has_call && answer.is_complete && span_is(buf_span(&answer.id), "c"));
    assert_true(span_is(buf_span(&answer.name), "f") &&
                span_is(buf_span(&answer.arguments), "{\"x\":1}"));
    tool_answer_free(&answer);
}

/* To each API that it can reach, and back. */
static void check_translation(enum api api, const struct fixture *f) {
    for (enum api upstream = 0; upstream < API_COUNT; upstream++) {
        bool can = codec_can_translate(api, upstream);
        assert_int_equal(codec_upstream_api(api, API_BIT(upstream)), can ? upstream : api);
        if (!can)
            continue;
        const struct fixture *other = &fixtures[upstream];
        struct translation translation = {api, upstream, &shape,
                                          .translator = translator_between(api, upstream)};
        struct buf out = buf_with_limit(MIB);
        assert_true(translate_request(&translation, scanned(f->request), &out, &(struct error){0}));
        assert_int_equal(translation.max_output_tokens, 50);
        inspected(upstream, keep(&out), "x", upstream == API_CHAT ? NONE : 50);
        const char *whole = translated_reply(translation.translator, upstream, other->whole);
        assert_usual_body(api, whole);
        const char *stream =
            translated_reply(translator_between(api, upstream), upstream, stream_of(other->stream));
        assert_whole_stream(api, stream);
        assert_same_json(assembled(api, stream), whole);
    }
}

static const struct check {
    const char *name;
    void (*run)(enum api api, const struct fixture *f);
    enum { ALL, GENERATING, WITH_TOOLS } applies_to;
} checks[] = {
    {"table", check_table, ALL},
    {"request", check_request, ALL},
    {"whole reply", check_whole, ALL},
    {"error", check_error, ALL},
    {"stream", check_stream, GENERATING},
    {"to stream", check_to_stream, GENERATING},
    {"broken stream", check_broken_stream, GENERATING},
    {"canned", check_canned, GENERATING},
    {"tool call", check_tool_call, WITH_TOOLS},
    {"translation", check_translation, ALL},
};

struct job {
    enum api api;
    const struct check *check;
    char name[48];
};

static void run(void **state) {
    const struct job *job = *state;
    job->check->run(job->api, &fixtures[job->api]);
}

int main(void) {
    static struct job jobs[API_COUNT * COUNT(checks)];
    struct CMUnitTest tests[COUNT(jobs)];
    size_t count = 0;
    for (enum api api = 0; api < API_COUNT; api++) {
        const bool applies[] = {true, codecs[api]->generates, codecs[api]->tool_schema != NULL};
        for (const struct check *check = checks; check < checks + COUNT(checks); check++) {
            if (!applies[check->applies_to])
                continue;
            jobs[count] = (struct job){.api = api, .check = check};
            snprintf(jobs[count].name, sizeof jobs->name, "%s: %s", api_names[api], check->name);
            tests[count] =
                (struct CMUnitTest){jobs[count].name, run, .initial_state = &jobs[count]};
            count++;
        }
    }
    return _cmocka_run_group_tests("codecs", tests, count, NULL, answers_teardown);
}
