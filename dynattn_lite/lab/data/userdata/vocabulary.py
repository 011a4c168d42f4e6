"""How people name columns, labels and parts, and how two spellings are compared."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal

from ..sources import DataError
from .table import listing, show


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


TEXT_NAMES = _set(
    "text texts sentence sentences review reviews content tweet tweets message comment body document utterance "
    "phrase input post email sms feedback reviewtext commenttext tweettext fulltext"
)
LABEL_NAMES = _set(
    "label labels class target sentiment category polarity y gold intent emotion topic truth groundtruth "
    "goldlabel truelabel labeltext labelname labelid classindex"
)
_PAIRS = _set(
    "premise/hypothesis sentence1/sentence2 sentencea/sentenceb sent1/sent2 question1/question2 text1/text2 "
    "texta/textb 1string/2string question/sentence query/passage"
)
PAIR_NAMES = [each.split("/") for each in sorted(_PAIRS)]
YES, NO = _set("true yes t y"), _set("false no f n")
MARKS = YES | NO | {"0", "1"}
SHORT = {"neg": "negative", "neu": "neutral", "pos": "positive"}
AFFIRMATIVE = YES | _set("positive spam toxic hate offensive")  # the class that TRUE means
FIRST = NO | _set("negative ham none")  # the class that comes first where no model gives an order
MISSING = _set("na nan null")
LABEL_WORDS = YES | NO | {*SHORT, *SHORT.values(), "spam", "ham"}

_NUMBER = re.compile(r"[-+]?\d{1,18}([.,]\d*)?(e[-+]?\d\d?)?", re.ASCII)


def key(name: object) -> str:
    """The same for any case, spacing or punctuation, and for 1, +1 and 1.0."""
    text = unicodedata.normalize("NFKC", str(name)[:200]).casefold().strip().removeprefix("__label__")
    number = _NUMBER.fullmatch(text.replace("−", "-").strip("'"))
    if number:
        return f"{Decimal(number[0].replace(',', '.')).normalize() + 0:f}"
    # Signs that follow a word tell classes apart (C, C++, C#), and 0/1 must not become a number.
    bare = re.sub(r"^#|[\s_\-./:*'\"()\[\]<>?!]", "", text)
    if not bare or _NUMBER.fullmatch(bare):
        return text
    return bare


def has_usual_names(keys: Iterable[str]) -> bool:
    found = set(keys)
    return bool((found & TEXT_NAMES or any(map(found.issuperset, PAIR_NAMES))) and found & LABEL_NAMES)


def is_unnamed(name: str) -> bool:
    return bool(re.fullmatch(r"(Unnamed: \d+)?", name))  # as pandas saves an empty name


def is_number(value: str) -> bool:
    return bool(_NUMBER.fullmatch(key(value)))


def last_word(name: str) -> str:
    return "".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", re.sub(r"\(.*\)", "", name[:200]))[-1:]).lower()


def check_no_part(part: str | None) -> None:
    if part is not None:
        raise DataError("it has no sheets or splits; leave out --part")


def choose_part(part: str | None, parts: Sequence[str], kind: str) -> str:
    """The one that --part names, or else the only one."""
    if part in parts:
        return str(part)
    found = [name for name in parts if part is None or key(name) == key(part)]
    if len(found) == 1:
        return found[0]
    if part is None:
        raise DataError(f"it has several {kind}s; choose with --part from {listing(parts)}")
    raise DataError(f"it has no {kind} {show(part)}; choose with --part from {listing(parts)}")
