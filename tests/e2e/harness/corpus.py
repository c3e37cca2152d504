"""Seeded texts in several scripts, and the libraries whose counts pacer's must equal."""

import base64
import functools
import random
from pathlib import Path
from unittest import mock

import tiktoken
from tiktoken_ext import openai_public

RANKS = Path(__file__).resolve().parents[3] / ".cache/ranks"

SENTENCES = {
    "english": """The ferry leaves at {n} minutes past the hour, unless the fog is thick.
We couldn't find your order, so I've asked the warehouse to look again.
Please summarize the attached report for a reader who has little time.
Her grandmother kept bees, and sold the honey at the market on Saturdays.
A refund usually reaches your account within {n} working days.
Why does bread rise faster in a warm kitchen?
The committee postponed its decision until the surveyors had finished.
It's easier to repair a bicycle than most people think.
Unexpectedly, the smallest telescope produced the sharpest photographs.
They walked along the river and talked about nothing in particular.""",
    "korean": """주문하신 상품은 {n}일 안에 도착할 예정입니다.
오늘은 날씨가 좋아서 공원에서 점심을 먹었어요.
첨부한 보고서를 세 문장으로 요약해 주세요.
할머니는 매주 토요일마다 시장에서 꿀을 파셨다.
비밀번호를 잊어버렸는데 어떻게 해야 하나요?
회의는 측량이 끝날 때까지 연기되었습니다.
따뜻한 부엌에서는 왜 빵이 더 빨리 부풀까요?
자전거를 고치는 일은 생각보다 어렵지 않다.""",
    "chinese": """您订购的商品预计在{n}天内送达。
今天天气很好,我们在公园里吃了午饭。
请用三句话概括附件中的报告。
奶奶每个星期六都去集市上卖蜂蜜。
我忘记了密码,应该怎么办?
委员会决定等测量结束以后再讨论这个问题。
为什么面包在温暖的厨房里发得更快?
修理自行车并没有大家想象的那么难。""",
    "code": """for (size_t i = 0; i < {n}; i++) total += rows[i].width;
    if not isinstance(value, dict): raise TypeError(f"bad row: {value!r}")
const userIds = items.filter((x) => x.age > {n}).map((x) => x.id);
SELECT name, COUNT(*) FROM orders WHERE price >= {n}.5 GROUP BY name;
\t\treturn fmt.Errorf("open %s: %w", path, err)
def parse_header(line: bytes, limit: int = {n}) -> tuple[str, str]:
        self.cache[key] = HTTPResponse(status={n}, body=b"\\r\\n")
<a href="/docs/page-{n}.html" class="nav-link">Next</a>""",
    "emoji": "\n".join(
        "😀😂 🎉🎉🎉 👍🏽 👨‍👩‍👧‍👦 🇰🇷🇧🇷 ❤️🔥 🚀🌕 🐝🍯 🧑🏿‍🚀 🥲🙏 🚲🔧 ✨🍞 🤔💭 🦊🌲🌲".split()  # noqa: SIM905
    ),
}
LANGUAGES = tuple(SENTENCES)
JOINTS = {"chinese": "", "code": "\n"}

# What splitting, normalizing and added tokens treat specially.
ODDITIES = [
    *" \t\n\r\x0b\x0c\x00\x1c\x7f\x85\xa0\xad\u180e\u2003\u2028\u3000\ufeff/'\"\\_-.!1²Ⅷ٣ſKİǅʰßя",
    *["  ", "\r\n", "\n\n", " \n ", "'S", "'ll", "'Re", "12345", "a", "B", "camelCase", "HTTPs"],
    *["e\u0301", "\u0323\u0307", "\u1112\u1161\u11ab", "\u2126", "\ufa10", "\u0958", "नमस्ते"],
    *["<|endoftext|>", "<|im_start|>", "<|im", "<mask>", "<think>", "<think>ing", "中", "한", "🎉"],
]


def text(language, seed, sentences):
    chance = random.Random(f"{language} {seed}")
    chosen = chance.choices(SENTENCES[language].split("\n"), k=sentences)
    filled = (each.replace("{n}", str(chance.randrange(2, 500))) for each in chosen)
    return JOINTS.get(language, " ").join(filled)


def samples():
    """Each language, jumbles of oddities, and long runs."""
    chance = random.Random(1)
    written = [text(language, seed, 4**seed) for language in LANGUAGES for seed in range(4)]
    jumbles = ["".join(chance.choices(ODDITIES, k=chance.choice([3, 600]))) for _ in range(60)]
    runs = [unit * 3001 for unit in ("a", "A", " ", "\n", "7", "=", "中", "ab", "🎉")]
    return ["", *written, *jumbles, *runs, "".join(chance.choices("etaoinsh", k=5000))]


def read_ranks(path):
    lines = (line.split() for line in Path(path).read_bytes().splitlines())
    return {base64.b64decode(token): int(rank) for token, rank in lines}


@functools.cache
def reference(name, path=None):
    """tiktoken's own definition of an encoding, with ranks from a file and not from the web."""
    ranks = read_ranks(path or RANKS / f"{name}.tiktoken")
    with mock.patch.object(openai_public, "load_tiktoken_bpe", return_value=ranks):
        pattern = getattr(openai_public, name)()["pat_str"]
    return tiktoken.Encoding(name, pat_str=pattern, mergeable_ranks=ranks, special_tokens={})


def count(name, content):
    return len(reference(name).encode_ordinary(content))
