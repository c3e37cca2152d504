#include "core/tokens/built_in.h"

#ifdef PACER_RANKS_DIR

#define EMBED(name)                                                                                \
    __asm__(".pushsection .rodata\n" #name "_start:\n"                                             \
            ".incbin \"" PACER_RANKS_DIR "/" #name ".tiktoken\"\n" #name "_end:\n"                 \
            ".popsection");                                                                        \
    __attribute__((visibility("hidden"))) extern const char name##_start[], name##_end[]

EMBED(o200k_base);
EMBED(cl100k_base);

#define RANKS(name) span_between(name##_start, name##_end)
#else
#define RANKS(name) SPAN_NONE
#endif

struct span built_in_ranks(enum built_in which) {
    const struct span ranks[BUILT_IN_COUNT] = {RANKS(o200k_base), RANKS(cl100k_base)};
    return ranks[which];
}
