#include "core/tokens/built_in.h"

#ifdef PACER_RANKS_DIR

#define EMBED(name)                                                                                \
    __asm__(".pushsection .rodata\n" #name "_start:\n"                                             \
            ".incbin \"" PACER_RANKS_DIR "/" #name ".tiktoken\"\n" #name "_end:\n"                 \
            ".popsection");                                                                        \
    __attribute__((visibility("hidden"))) extern const char name##_start[], name##_end[]

EMBED(o200k_base);
EMBED(cl100k_base);

struct span built_in_ranks(enum built_in which) {
    return which == BUILT_IN_O200K ? span_between(o200k_base_start, o200k_base_end)
                                   : span_between(cl100k_base_start, cl100k_base_end);
}

#else

struct span built_in_ranks(enum built_in which) {
    (void)which;
    return SPAN_NONE;
}

#endif
