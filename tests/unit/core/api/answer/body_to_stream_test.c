#include "answers.h"

#include "core/api/answer/body_to_stream.h"

static const struct {
    enum api api;
    const char *whole;
} replies[] = {
    {API_CHAT,
     "{'id':'c','object':'chat.completion','created':1,'model':'m','x':[1,\n2],'choices':["
     "{'index':0,'message':{'role':'assistant','content':'a\\n\\ndata: b','refusal':null,"
     "'reasoning_content':'hm'},'logprobs':{'content':[{'token':'a','bytes':[97]}]},"
     "'finish_reason':'stop'},\r\n"
     "{'index':1,'message':{'role':'assistant','content':null,'refusal':'no'},'logprobs':null,"
     "'finish_reason':'length','stop_reason':7}],'usage':{'prompt_tokens':3}}"},
    {API_COMPLETIONS,
     "{'id':'c','object':'text_completion','created':1,'model':'m','choices':[{'index':0,\n"
     "'text':'a','logprobs':null,'finish_reason':'stop'}],'usage':{'prompt_tokens':3}}"},
    {API_MESSAGES,
     "{'id':'m','type':'message','role':'assistant','model':'m','content':["
     "{'type':'thinking','thinking':'hm','signature':'s'},{'type':'redacted_thinking','data':'d'},"
     "{'type':'text','text':'a','citations':[{'cited_text':'b'},\n{'cited_text':'c'}]}],"
     "'stop_reason':'stop_sequence','stop_sequence':'.','usage':{'input_tokens':3,"
     "'output_tokens':4}}"},
    {API_RESPONSES,
     "{'id':'r','object':'response','status':'incomplete','model':'m','output':["
     "{'id':'1','type':'reasoning','summary':[{'type':'summary_text','text':'hm'}]},\n"
     "{'id':'2','type':'message','status':'incomplete','content':[{'type':'output_text',"
     "'text':'a','annotations':[]},{'type':'refusal','refusal':'no'},{'type':'novel'}]}],"
     "'incomplete_details':{'reason':'max_output_tokens'},'usage':{'input_tokens':3}}"},
};

static void test_assembling_undoes_unfolding(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT(replies); i++) {
        const char *whole = requote(replies[i].whole);
        struct buf out = buf_with_limit(MIB);
        body_to_stream(replies[i].api, scanned(whole), true, &out);
        const char *stream = keep(&out), *again = assembled(replies[i].api, stream);
        assert_whole_stream(replies[i].api, stream);
        assert_same_json(again, whole);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_assembling_undoes_unfolding)};
    return cmocka_run_group_tests(tests, NULL, answers_teardown);
}
