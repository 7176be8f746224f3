"""Seeded texts that exercise a tokenizer: prose, code, many scripts and awkward edges."""

import random
import sys
import sysconfig
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics

TEXTS_PER_KIND = 200

_MODULES = ("argparse", "dataclasses", "difflib", "fractions", "pprint", "shlex", "textwrap")

_CJK = (
    "路由器把每个请求送到已经缓存了前缀的那台机器。",
    "今天下午三点，我们在二楼的会议室讨论明年的预算。",
    "這家書店的二手書比新書還多，老闆卻說「一本也不能少」。",
    "駅前のパン屋は朝７時に開くので、いつも行列ができます。",
    "キャッシュ・ヒット率が９０％を超えたら、ｻｰﾊﾞｰを減らしましょう。",
    "내일 아침에 비가 오면 우산을 챙겨 가세요.",
    "𠮷野さんは2024年3月にGPUを8枚買った！",
)
_OTHER_SCRIPTS = (
    "Größere Übungen für Straßenbahnfahrer",
    "L'été dernier, ça n'a pas été très chaud",
    "Tiếng Việt có nhiều dấu thanh",
    "İstanbul'da ılık bir akşam",
    "Съешь ещё немного хлеба",
    "Η θάλασσα είναι ήσυχη απόψε",
    "ذَهَبَ الوَلَدُ إلى المدرسة ٣ مرات",
    "שָׁלוֹם לכולם",
    "क़िले के पास एक छोटी दुकान है",
    "বাংলা ভাষায় লেখা চিঠি",
    "วันนี้อากาศร้อนมาก",
    "ǅemal ǈubić ᾈ ʰaʼa",
)
_EMOJI = (
    *"😀🙈🎉🔥🚀🫠☕✨©",
    "❤\ufe0f",
    "👍🏽",
    "👩\u200d👩\u200d👧",
    "🏳\ufe0f\u200d🌈",
    "🇯🇵",
    "7\ufe0f\u20e3",
    ":-)",
)
_NUMERALS = "0123456789" * 6 + "٠١٢३४５６²³½Ⅷ〇①𝟗"
_BLANKS = (*" \t\n\r\v\f\x1c\x1f\x85\xa0\u1680\u2003\u2028\u200b\u3000\ufeff▁", "\r\n", " ", "\n")
_SHORT_WORDS = ("a", "I", "we", "DON", "it", "HTTPServer", "camelCase", "x1", "中", "é", "_", "/")
_SUFFIXES = ("'s", "'S", "'t", "'re", "'VE", "'m", "'Ll", "'d", "'\u017f", "\u2019s", "'", "''x")
_SIGNS = (*"!\"#$%&()*+,-./:;<=>?@[\\]^`{|}~\0\x7f。，・…€", "...", "</", "> </", "://", "\n/")
_MARKS = "\u0300\u0301\u0308\u0316\u0323\u0327\u0334\u0344\u0345\u05b0\u093c\u0f73\u1dfb\u3099"
_MARK_BASES = "aeuAEOsか\u0915\u1100\u1161\u11a8가\u212b\u2126\U0001006c\U000105d2 1"
_SPECIAL = (
    "<|im_start|>",
    "<|im_end|>",
    "<|endoftext|>",
    "<think>",
    "</think>",
    "<tool_call>",
    "<|begin_of_text|>",
    "<|start_header_id|>",
    "<|eot_id|>",
    "<|start|>",
    "<|channel|>",
    "<|message|>",
    "<｜begin▁of▁sentence｜>",
    "<｜User｜>",
    "<｜Assistant｜>",
    "<｜tool▁calls▁begin｜>",
    "<bos>",
    "<start_of_turn>",
    "<end_of_turn>",
    "<unused12>",
    "<table>",
    "<repo_name>",
    "<s>",
    "<unk>",
    "<0x0A>",
)


def texts(seed: int) -> list[str]:
    """Return over 2,000 texts, the same for a seed and a Python version."""
    rng = random.Random(seed)
    found = ["", *_BLANKS, *_SPECIAL]
    for kind in _KINDS:
        found += (kind(rng) for _ in range(TEXTS_PER_KIND))
    # Long enough to be cached in several segments, and to be merged with a heap.
    for kind in _KINDS:
        found.append("".join(kind(rng) for _ in range(100)))
    found += (unit * 3000 for unit in ("a", " ", "\n", "7", "=", "中", "ab", "e\u0301"))
    return found


@cache
def english() -> str:
    """Return some 400 KB of English: the reference manual that Python ships."""
    return "\n".join(topics[name] for name in sorted(topics))


@cache
def code() -> str:
    """Return some 300 KB of source code from Python's standard library."""
    library = Path(sysconfig.get_path("stdlib"))
    return "\n".join((library / f"{name}.py").read_text(encoding="utf-8") for name in _MODULES)


def _excerpt(rng: random.Random, source: str, longest: int) -> str:
    start = rng.randrange(len(source))
    return source[start : start + rng.randint(1, longest)]


def _jumble(rng: random.Random, *alphabets: Sequence[str]) -> str:
    return "".join(rng.choice(rng.choice(alphabets)) for _ in range(rng.randint(1, 40)))


def _prose(rng: random.Random) -> str:
    return _excerpt(rng, english(), 1500)


def _source(rng: random.Random) -> str:
    text = _excerpt(rng, code(), 1500)
    return rng.choice((text, text.replace("    ", "\t"), text.replace("\n", "\r\n")))


def _cjk(rng: random.Random) -> str:
    ideographs = [chr(rng.randint(0x3040, 0x9FFF)) for _ in range(8)]
    return _jumble(rng, _CJK, "".join(_CJK), ideographs)


def _scripts(rng: random.Random) -> str:
    text = " ".join(rng.choices(_OTHER_SCRIPTS, k=rng.randint(1, 5)))
    return rng.choice((text, text.upper(), unicodedata.normalize("NFD", text)))


def _emoji(rng: random.Random) -> str:
    return _jumble(rng, _EMOJI, _EMOJI, _SHORT_WORDS, " ")


def _digits(rng: random.Random) -> str:
    numbers = [str(rng.getrandbits(rng.randint(1, 70))) for _ in range(4)]
    return _jumble(rng, numbers, _NUMERALS, " .,-:ex\n")


def _whitespace(rng: random.Random) -> str:
    runs = [rng.choice(" \t\n") * rng.randint(2, 70) for _ in range(3)]
    return _jumble(rng, _BLANKS, _BLANKS, runs, _SHORT_WORDS, _SIGNS)


def _punctuation(rng: random.Random) -> str:
    return _jumble(rng, _SHORT_WORDS, _SUFFIXES, _SIGNS, " \n")


def _marks(rng: random.Random) -> str:
    pile = "".join(rng.choices(_MARKS, k=rng.randint(1, 45)))
    return _jumble(rng, _MARKS, _MARK_BASES, _MARK_BASES) + rng.choice(("", pile))


def _special(rng: random.Random) -> str:
    halves = [token[: len(token) // 2] for token in _SPECIAL]
    return _jumble(rng, _SPECIAL, halves, _SHORT_WORDS, " \n")


def _any_unicode(rng: random.Random) -> str:
    limit = rng.choice((0x250, 0x3000, 0xFFFF, 0x1FFFF, sys.maxunicode))
    points = (rng.randint(0, limit) for _ in range(40))
    characters = [chr(point) for point in points if not 0xD800 <= point <= 0xDFFF]
    return _jumble(rng, characters, characters, characters, " a1\n'\u0301")


_KINDS: tuple[Callable[[random.Random], str], ...] = (
    _prose,
    _source,
    _cjk,
    _scripts,
    _emoji,
    _digits,
    _whitespace,
    _punctuation,
    _marks,
    _special,
    _any_unicode,
)
