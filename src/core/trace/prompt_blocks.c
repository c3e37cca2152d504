#include "core/trace/prompt_blocks.h"

#include "lib/base/random.h"

size_t prompt_blocks_of(const struct trace *trace, int64_t input_tokens,
                        struct prompt_block out[PROMPT_MARKS_MAX]) {
    const unsigned char *mark = (const unsigned char *)trace->prompt_marks.at;
    size_t most = MIN(trace->prompt_marks.len / PROMPT_MARK_SIZE, (size_t)PROMPT_MARKS_MAX);
    size_t count = 0;
    uint64_t id = 0;
    for (int64_t end = prompt_mark_after(0); count < most && end <= trace->prompt_bytes;
         end = prompt_mark_after(end), mark += PROMPT_MARK_SIZE) {
        id = random_next(&(struct random){id ^ (uint64_t)(mark[0] << 8 | mark[1])});
        double share = (double)end / (double)trace->prompt_bytes;
        out[count++] = (struct prompt_block){id, (int64_t)(share * (double)MAX(input_tokens, 0))};
    }
    return count;
}
