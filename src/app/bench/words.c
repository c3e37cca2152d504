#include "app/bench/words.h"

#include "lib/base/random.h"

enum { WORD_BYTES = 4 };

/* A space and three letters, or a space and one syllable. */
static const char english[] =
    " act add age ago aid aim air all and any arm art ask bad bag bar bay bed bet big bit box boy"
    " bus but buy can cap car cat cow cry cup cut day did dog dry due ear eat egg end era eye fan"
    " far fat fee few fit fix fly fog for fox fun gap gas get got guy had has hat her him his hit"
    " hot how ice ill ink its jam jar jet job joy key kid kit lab law lay led leg let lid lie lip"
    " log lot low man map may men met mix mud net new nor not now nut oak odd off oil old one our"
    " out owe own pan pay pen per pet pie pin pot put ran raw red rid rod row run sad sat saw say"
    " sea see set she sit six sky son sum sun tag tap tax tea ten the tie tin tip toe ton too top"
    " toy try two use van via was way web wet who why win won yes yet you zoo";
static const char korean[] =
    " 가 개 것 경 구 그 기 나 내 다 대 등 때 마 만 모 문 바 반 발 방 배 번 변 보 부 비 사 상 서 수"
    " 시 아 안 여 예 오 요 위 이 인 일 입 자 작 전 정 제 조 주 중 지 초 파 하 한 할 해 호 회 후";

static struct span vocabulary(enum language language) {
    return language == LANGUAGE_KOREAN ? (struct span){korean, sizeof korean - 1}
                                       : (struct span){english, sizeof english - 1};
}

void words_add(struct buf *out, enum language language, int64_t count, uint64_t seed) {
    struct span words = vocabulary(language);
    struct random random = {seed};
    char *at = count > 0 ? buf_reserve(out, (size_t)count * WORD_BYTES) : NULL;
    if (!at)
        return;
    for (int64_t i = 0; i < count; i++, at += WORD_BYTES) {
        uint64_t choice = (random_next(&random) >> 32) * (words.len / WORD_BYTES) >> 32;
        memcpy(at, words.at + choice * WORD_BYTES, WORD_BYTES);
    }
    out->len += (size_t)count * WORD_BYTES;
}

void words_add_unique(struct buf *out, enum language language, int64_t count, uint64_t serial) {
    struct span words = vocabulary(language);
    uint64_t base = words.len / WORD_BYTES, rest = serial;
    for (int64_t i = 0; i < MIN(count, WORDS_OF_SERIAL); i++, rest /= base)
        buf_add(out, (struct span){words.at + rest % base * WORD_BYTES, WORD_BYTES});
    words_add(out, language, count - WORDS_OF_SERIAL, serial);
}
