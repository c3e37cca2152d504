#include "bench/words.h"

#include "base/random.h"

enum { WORD_BYTES = 4, SERIAL_WORDS = 4 };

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
    " 가 각 간 강 개 거 건 것 경 곳 공 과 구 국 그 글 금 기 길 김 나 날 남 내 너 네 노 누 눈 다 단 "
    "달"
    " 당 대 더 도 돈 동 두 뒤 등 때 또 마 만 말 매 명 몇 모 몸 못 무 문 물 미 바 반 발 방 배 번 법 "
    "변"
    " 별 병 보 본 부 분 불 비 사 산 살 상 새 서 선 성 세 소 속 손 수 시 신 실 아 안 앞 약 양 어 여 "
    "열"
    " 영 예 오 온 왜 외 요 우 원 월 위 은 음 의 이 인 일 입 자 작 잘 장 저 적 전 점 정 제 조 주 중 "
    "즉"
    " 지 집 차 참 책 첫 초 총 큰 통 파 판 편 표 피 하 한 할 해 현 형 호 화 회 후 힘";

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
    for (int64_t i = 0; i < MIN(count, SERIAL_WORDS); i++, rest /= base)
        buf_add(out, (struct span){words.at + rest % base * WORD_BYTES, WORD_BYTES});
    words_add(out, language, count - SERIAL_WORDS, serial);
}
