"""The one tokeniser and the one stemmer, for any script."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from rfs_guardrail.settings import STOP_WORDS

_MARKS = "".join(chr(code) for code in range(0x300, 0x3100) if unicodedata.category(chr(code))[0] == "M")
_KATAKANA = "\u30a1-\u30fa\u30fc"
_HAN = "\u3005\u3400-\u9fff\U00020000-\U0003ffff"
_SPACELESS = f"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u3096{_HAN}"
WORD = re.compile(
    rf"\d+(?:[.,]\d+)*(?:(?:st|nd|rd|th)\b)?|[{_KATAKANA}]+|(?P<spaceless>[{_SPACELESS}])[{_MARKS}]*"
    rf"|(?:[^\W\d_{_KATAKANA}{_SPACELESS}][{_MARKS}]*)+(?:\+\+|#)?"
)
"""A run of letters or a number. In a script without spaces, each letter is one."""
_ACCENTS = re.compile(
    "(?<=[a-z\u0370-\u03ff])[\u0300-\u036f]+|(?<=[\u0430\u0435\u0438\u043e\u0443\u044b\u044d-\u044f])\u0301"
    "|(?<=\u0435)\u0308|[\u05b0-\u05bc\u064b-\u0655]"
)
"""Those of Latin and Greek, Russian's optional marks, and Hebrew's and Arabic's vowel points. Other marks spell."""
_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe", "\u0131": "i"})
_KOREAN_PARTICLES = ("입니다", "이에요", "예요", "이다", "에서", "으로", *"은는이가을를에의")
_STEMMERS = {"CYRILLIC": "russian", "GREEK": "greek", "ARABIC": "arabic", "DEVANAGARI": "hindi", "TAMIL": "tamil"}
_TELLTALES = {
    "english": "the and of to is with for that you are",
    "german": "der und ist nicht mit fur von ein eine werden auf nach das den sie",
    "spanish": "el los las y del una por con para que es son",
    "french": "le les et est une des dans pour avec sont vous du au",
    "italian": "il gli della di che sono per con una non",
    "portuguese": "os nao uma para com sao que dos das em",
    "dutch": "het een van en niet voor zijn met op",
    "swedish": "och att ar inte for som pa av",
    "polish": "w z sie jest nie na oraz dla od",
    "turkish": "ve bir bu icin ile olarak",
}
"""The commonest words of languages in Latin letters, folded. Any other script shows its stemmer by itself."""
_BRITISH = re.compile(r"(?<=[a-z]{3})(?:our|[tb]re|ogue|[iy]s(?=e|ing|ation))(?=s?$|e[sd]?$|ing$|ations?$)")
_AMERICAN = {"our": "or", "tre": "ter", "bre": "ber", "ogue": "og", "is": "iz", "ys": "yz"}
_LONGEST_WORD = 40
_SAMPLE = 4_000  # characters from which a language is told

FUNCTION_WORDS = STOP_WORDS | frozenset(
    """
    s d m ll re ve sir dr mr mrs inc ltd well sure course certainly actually indeed answer question correct right
    called named known name located situated found considered think believe say said probably likely definitely
    generally typically usually commonly currently officially simply approximately around therefore thus hence however
    according great good ok knowledge type kind
    der die das den dem ist sind war es ein eine von le la les l est c ce de du un une el los en il e o это
    是 的 了 在 为 它 他 她 这 答 案 は が の で す だ ま し た に を と あ り る そ れ है हैं की का के
    """.split()  # noqa: SIM905
)
"""Folded words that frame a statement, and say nothing by themselves. The grounding detectors were fitted on these."""


class Word(NamedTuple):
    """A word or a number, at `text[start:end]`."""

    start: int
    end: int
    text: str
    form: str
    """The word without its case and accents."""

    @property
    def stem(self) -> str:
        return stem(self.form)


def words_in(text: str, start: int = 0, end: int | None = None) -> list[Word]:
    """Return the words of `text[start:end]`. In a script without spaces each letter is one: see `whole_words`."""
    found = WORD.finditer(text, start, len(text) if end is None else end)
    return [Word(match.start(), match.end(), match[0], fold(match[0])) for match in found]


def forms(text: str) -> list[str]:
    """Return the folded form of each word."""
    return [fold(match[0]) for match in WORD.finditer(text)]


def content_stems(text: str) -> set[str]:
    """Return the stems of the words that are not function words."""
    return {stem(form) for form in forms(text) if form not in FUNCTION_WORDS}


def fold(word: str) -> str:
    """Return a word without its case and accents, or a number without its ordinal ending."""
    if word.endswith(("st", "nd", "rd", "th")) and word[:-2].isdecimal():
        return word[:-2]
    if word.isascii():
        return word.lower()
    word = _ACCENTS.sub("", unicodedata.normalize("NFKD", word.casefold())).translate(_LETTERS)
    word = unicodedata.normalize("NFC", word)
    if not word.endswith(_KOREAN_PARTICLES):
        return word
    for particle in _KOREAN_PARTICLES:
        if word.endswith(particle) and len(word) >= len(particle) + 2:
            return word.removesuffix(particle)
    return word


def language_of(text: str) -> str:
    """Return the language in which to stem a text, and whatever is compared with it. In doubt that is English."""
    counts = Counter(forms(text[:_SAMPLE]))
    return max(_TELLTALES, key=lambda language: sum(counts[word] for word in _TELLTALES[language].split()))


@lru_cache(maxsize=2**15)
def stem(form: str, language: str = "english") -> str:
    """Return a folded word without its ending, so that "return", "returns" and "returned" are the same."""
    import Stemmer

    if not 3 < len(form) <= _LONGEST_WORD or form[0].isdigit():
        return form
    language = _STEMMERS.get(script_of(form[0]), language)
    if language == "english":
        form = respelled(form)
    return str(Stemmer.Stemmer(language, 0).stemWord(form))  # a stemmer has state, so threads cannot share one


def respelled(form: str) -> str:
    """Give British and American endings one form, as in "colour" and "color"."""
    return _BRITISH.sub(lambda ending: _AMERICAN[ending[0]], form)


def is_spaceless(word: str) -> bool:
    """Say whether a word starts with a letter of a script that is written without spaces."""
    match = WORD.match(word)
    return bool(match and match["spaceless"])


def whole_words(text: str, start: int, end: int) -> tuple[int, int]:
    """Widen a span so that it cuts no word apart, in Chinese and Japanese too."""
    if start >= end:
        return start, end
    return _word_at(text, start)[0], _word_at(text, end - 1)[1]


def _word_at(text: str, offset: int) -> tuple[int, int]:
    """Return the span of the word that has this character, or of the character alone if it is in none."""
    low, high = max(offset - _LONGEST_WORD, 0), offset + _LONGEST_WORD
    script = script_of(text[offset])
    if script == "CJK" and not any(script_of(char) == "HIRAGANA" for char in text[low:high]):
        import rjieba  # loading its dictionary takes 0.2 s, and only Chinese needs it

        readable = text[low:high].encode(errors="replace").decode()  # it refuses lone surrogates
        spans = [(low + first, low + last) for _, first, last in rjieba.tokenize(readable)]
    elif script == "CJK":
        # Japanese writes its particles and endings in kana, so a run of kanji is a word or a compound.
        first, last = offset, offset + 1
        while first > low and script_of(text[first - 1]) == "CJK":
            first -= 1
        while last < min(high, len(text)) and script_of(text[last]) == "CJK":
            last += 1
        return first, last
    else:
        spans = [match.span() for match in WORD.finditer(text, low, high)]
    return next(((first, last) for first, last in spans if first <= offset < last), (offset, offset + 1))


def blanked(text: str, spans: Iterable[tuple[int, int]]) -> str:
    """Put spaces in place of some spans, which may overlap. The offsets stay."""
    pieces, position = [], 0
    for start, end in sorted(spans):
        start = max(start, position)
        end = max(end, start)
        pieces += [text[position:start], " " * (end - start)]
        position = end
    return "".join([*pieces, text[position:]])


def script_of(char: str) -> str:
    """Name a letter's script, such as "LATIN" or "CJK"."""
    return "CJK" if char == "\u3005" else unicodedata.name(char, "").partition(" ")[0]
