"""Reads an answer's citation marks, and says whether each names a passage that exists and says what is cited."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from rfs_guardrail.checks.claims.parts import Part
from rfs_guardrail.checks.conversation import Conversation
from rfs_guardrail.checks.finding import Finding, quoted
from rfs_guardrail.checks.grounding.index import stems_of
from rfs_guardrail.checks.grounding.terms import Term, sentence_spans, terms_in
from rfs_guardrail.checks.references.labels import (
    DOCUMENT_ENDINGS,
    FILE,
    PASSAGE,
    LabelledPassage,
    Labels,
    key_of,
    labels_of,
    shape_of,
)
from rfs_guardrail.checks.references.outcome import (
    INLINE_CODE,
    MOST_FINDINGS,
    AnswerText,
    References,
    has_a_denial,
    support_for,
)
from rfs_guardrail.text.units import unit_at
from rfs_guardrail.text.words import FUNCTION_WORDS, blanked, language_of

_AND = r"\s?(?:[,;&\uff0c\u3001]\s?(?:and )?|\b(?:and|und|et|y) )\s?"
_MARK = re.compile(
    r"\[{1,2}(?P<square>[^\[\]†\n]{1,200})(?:†[^\[\]\n]{0,80})?\]{1,2}"
    r"|【(?P<wide>[^【】†\n]{1,200})(?:†[^【】\n]{0,80})?】"
    r"|[(\uff08](?P<round>[^()\[\]\uff08\uff09\n]{1,200})[)\uff09]"
    rf"|(?<!\w)(?P<line>{PASSAGE}[sn]?\**:\** [^\[\]()\n]{{1,200}}?)(?=\.?$|\.\s)"
    rf"|(?<![\w-])(?P<prose>{PASSAGE}[sn]? #?\d\d?(?:(?:{_AND}|[-\u2013])\d\d?(?= ?[^\w\s]| \w+ |$))*)(?![\w-]|[.,:]\d)"
    rf"|(?P<file>{FILE})",
    re.IGNORECASE | re.MULTILINE,
)
_OPENING = re.compile(
    rf"(?:see |cf\. |from |per )?(?:{PASSAGE}[sn]?(?: ?id)?\**(?:[:\uff1a]\** ?| #?))?", re.IGNORECASE
)
_PASSAGE_WORD = re.compile(f"{PASSAGE}[sn]?")
_SEPARATOR = re.compile(_AND)
_PAGE = re.compile(r"(?:^|[ :#])(?:pp?\.|pages?|s\.|seite|section|sec\.|§|lines?|para\w*\.?)[ =]?\d.*", re.IGNORECASE)
_RANGE = re.compile(r"(\d{1,3}) ?[-\u2013] ?(\d{1,3})")
_DOCUMENT = re.compile(rf"\S+\.(?:{DOCUMENT_ENDINGS})")
_FILE = re.compile(FILE, re.IGNORECASE)
_LONGEST_RANGE = 30
_MOST_MARKS = 200
_MOST_COMPARED = 400_000  # characters of passages
_LONGEST_CLAIM = 2_000
_LEAST_SHARE = 0.6  # of a claim's words, which the right passage must have
_LEAST_LEAD = 2  # words that the right passage has, and the cited ones lack
_CLEAR_LEAD = 4
_ODDS = 3  # such words for each one that only the cited passages have


class CitationMark(NamedTuple):
    """A mark at `text[start:end]`."""

    start: int
    end: int
    keys: tuple[str, ...]
    """Those of the labels that it names."""
    form: str
    """The group of the pattern that found it. A "prose" or "file" mark is a part of its sentence."""

    @property
    def is_apart(self) -> bool:
        return self.form not in ("prose", "file")


def without_marks(text: str, chat: Conversation) -> str:
    """Drop the citation marks from a claim. One that its sentence needs, as in "Passage 2 says", stays."""
    pieces, position = [], 0
    for mark in _marks_in(text, 0, len(text), chat):
        if mark.is_apart:
            pieces.append(text[position : mark.start].rstrip(" "))
            position = mark.end
            if text.startswith("(", position) and ")" in text[position:]:  # the mark is the text of a link
                position = text.index(")", position) + 1
    rest = "".join([*pieces, text[position:]]).strip()
    return rest if pieces and any(map(str.isalnum, rest)) else text


def check_citations(answer: AnswerText, chat: Conversation) -> References:
    """Find the marks that name no passage, or the wrong one."""
    found = References()
    marks = {part: list(_marks_in(answer.text, part.start, part.end, chat)) for part in answer.prose}
    if not any(marks.values()):
        return found
    review = _CitationReview(answer, chat, marks)
    for part in [part for part in marks if marks[part]][:_MOST_MARKS]:
        faults = list(review.faults_in(part)) if len(found.findings) < MOST_FINDINGS else []
        found.findings += faults[:MOST_FINDINGS]
        for mark in marks[part]:
            if not faults and all(map(review.exists, mark.keys)):
                found.checked.append(((mark.start, mark.end), "citation"))
    return found


def _marks_in(text: str, start: int, end: int, chat: Conversation) -> Iterator[CitationMark]:
    """With no sources at all, a mark refers to something that cannot be seen from here."""
    if not _MARK.search(text, start, end):
        return
    labels = labels_of(chat)
    if not (labels.passages or chat.sources or chat.found_nothing):
        return
    code = [match for match in INLINE_CODE.finditer(text, start, end) if not _FILE.fullmatch(match[1])]
    piece = blanked(text[start:end], [(match.start() - start, match.end() - start) for match in code])
    position = 0
    for _ in range(_MOST_MARKS):
        match = _MARK.search(piece, position)
        if match is None:
            return
        keys = _keys_of(match, labels, chat)
        if keys:
            yield CitationMark(start + match.start(), start + match.end(), keys, match.lastgroup or "")
        is_a_word = keys or match.lastgroup in ("prose", "file")
        position = match.end() if is_a_word else match.start() + 1  # other brackets may hold a mark


def _keys_of(match: re.Match[str], labels: Labels, chat: Conversation) -> tuple[str, ...]:
    """Read the labels in what may be a mark. There are none if it is something else."""
    form = match.lastgroup or ""
    content = match[form].strip(" *_")
    if form == "file":
        key = key_of(content)
        is_cited = _DOCUMENT.fullmatch(key) and not match.string.endswith(":", 0, match.start())  # as in a link
        return (key,) if is_cited and labels.has_files and (labels.has(key) or not _is_given(key, chat)) else ()
    opening = _OPENING.match(content)
    assert opening is not None
    is_introduced = bool(opening[0]) and opening[0].lower() not in ("see ", "cf. ", "from ", "per ")
    whole = key_of(_PAGE.sub("", content[opening.end() :]).rstrip(", "))
    if whole in labels.by_key and not whole.isdecimal():
        keys = [whole]
    else:
        items = (_PAGE.sub("", item) for item in _SEPARATOR.split(content[opening.end() :]))
        keys = [key for item in items if item.strip() for key in _spread(key_of(item))]
        is_introduced = is_introduced or (key_of(content).isdecimal() and content[:1].isalpha())  # as "doc3" is

    if not all(_may_be_a_label(key, match, labels, chat, is_introduced=is_introduced) for key in keys):
        return ()
    numbers = [key for key in keys if key.isdecimal()]
    if numbers and not _is_a_citation(match, numbers, labels, chat, is_introduced=is_introduced):
        return ()
    return tuple(keys)


def _may_be_a_label(key: str, match: re.Match[str], labels: Labels, chat: Conversation, *, is_introduced: bool) -> bool:
    """A word such as "Source:" introduces a label. Without one, brackets may also hold an aside or a link's text."""
    if key.isdecimal():
        is_a_ticket = "#" in match[0] and match.string.startswith("(", match.end())
        return (len(key) < 3 or labels.has(key)) and not is_a_ticket  # a year or a status code is none
    is_square = match.lastgroup != "round"
    if _FILE.fullmatch(key):
        is_cited = is_introduced or (is_square and bool(_DOCUMENT.fullmatch(key)))
        return labels.has(key) or (labels.has_files and is_cited and not _is_given(key, chat))
    after = match.string[match.end() :][:3]
    if not is_introduced and (after.startswith("(") or (not is_square and after.strip()[:1].isalnum())):
        return False  # "Your ticket (T-12) is closed" needs its id
    if labels.has(key):
        return is_introduced or is_square or shape_of(key) != key
    if len(key) == 1 and labels.has("a"):
        return is_introduced or (is_square and key != "x")
    may_be_an_id = " " not in key and (is_introduced or is_square or any(map(str.isdecimal, key)))
    return may_be_an_id and shape_of(key) in labels.shapes and not _is_given(key, chat)


def _is_a_citation(
    match: re.Match[str], numbers: Sequence[str], labels: Labels, chat: Conversation, *, is_introduced: bool
) -> bool:
    """Tell numbers that cite from an index, a list, an interval, a footnote of the source, or a plain count."""
    before, after = match.string[max(match.start() - 40, 0) : match.start()], match.string[match.end() :][:40]
    known = [labels.has(number) for number in numbers]
    others = [one.text for one in labels.passages if numbers[0] not in one.labels] if labels.passages else chat.sources
    if (match.lastgroup != "prose" or not all(known)) and any(match[0] in text for text in others):
        return False
    if not all(known) and match[0].lower() in chat.request.lower() and not match[0].startswith("["):
        return False
    if match.lastgroup == "prose":  # "Sign the document 3 times."
        stands_out = match[0][0].isupper() or not after.lstrip()[:1].isalnum() or match[0].startswith("passage")
        return not unit_at(after, 0)[0] and (all(known) or (stands_out and not has_a_denial(before)))
    if is_introduced:
        return all(known) or max(map(len, numbers)) < 3
    if match.lastgroup == "round" or before.rstrip().endswith("=") or after.lstrip().startswith("="):
        return False

    if _is_an_index(before, after, chat, exists=all(known) and "0" not in numbers):
        return False
    if len(numbers) == 1 or all(known):
        return True
    values = list(map(int, numbers))
    is_an_object = "".join(before.lower().split()[-1:]) in FUNCTION_WORDS or before.rstrip().endswith(":")
    is_about_lists = any(", " in (one["square"] or "") for one in _MARK.finditer(chat.request[-_LONGEST_CLAIM:]))
    return any(known) and values == sorted(set(values)) and 0 not in values and not (is_an_object or is_about_lists)


def _is_an_index(before: str, after: str, chat: Conversation, *, exists: bool) -> bool:
    """Brackets that touch a word may be either, as in "within 14 days[1]." and "argv[1] is the file"."""
    word = before.rpartition(" ")[2]
    if word.endswith("[0]"):
        return word[:1].isalpha()
    if not (word[-1:].isascii() and word[-1:].isalnum()):
        return False
    if not word[:1].isalpha():  # an amount
        return False
    is_a_variable = len(word) == 1 or any(sign in word for sign in "_.(") or f"{word}[" in chat.text
    return is_a_variable or not (exists or after[:1] in ".,;[")


def _spread(key: str) -> list[str]:
    ends = _RANGE.fullmatch(key)
    if ends and 0 < int(ends[2]) - int(ends[1]) <= _LONGEST_RANGE:
        return [str(number) for number in range(int(ends[1]), int(ends[2]) + 1)]
    return [key]


def _is_given(key: str, chat: Conversation) -> bool:
    return bool(re.search(rf"(?<![\w-]){re.escape(key)}(?![\w-])", chat.text, re.IGNORECASE))


class _Holder(NamedTuple):
    """The passage that says what a claim says, and its sentence that comes closest."""

    passage: LabelledPassage
    sentence: str


class _CitationReview:
    """The marks of one answer, beside the passages."""

    def __init__(self, answer: AnswerText, chat: Conversation, marks: dict[Part, list[CitationMark]]) -> None:
        self._answer, self._chat, self._marks, self._labels = answer, chat, marks, labels_of(chat)
        every = [mark for some in marks.values() for mark in some]
        self._bare = blanked(answer.text, [(mark.start, mark.end) for mark in every])
        self._language = language_of(" ".join(passage.text[:1_000] for passage in self._labels.passages[:4]))
        # An application may number from 0 in a prompt that the guard was not shown.
        self._shift = int(self._labels.is_by_position and any("0" in mark.keys for mark in every))
        self._own_list = self._references(every)

    def exists(self, key: str) -> bool:
        return key in self._own_list or self._labels.has(self._shifted(key))

    def faults_in(self, part: Part) -> Iterator[Finding]:
        marks = self._marks[part]
        absent = [mark for mark in marks if not all(map(self.exists, mark.keys))]
        for mark in absent:
            holder = self._holder(self._bare[part.start : part.end], [])
            is_near = len(self._stems(self._bare[part.start : part.end]) & self._vocabulary) >= _LEAST_LEAD
            may_be_a_list = len(mark.keys) > 1 and mark.form == "square" and not is_near
            may_be_a_new_file = mark.form == "file" and bool(self._stems(self._bare[part.start : part.end]))
            if holder or not (may_be_a_list or may_be_a_new_file):
                yield self._finding(mark, holder, "which is not among its sources")
        if absent:
            return
        for claim, citing in self._scopes(part):
            cited = [self._passages(key) for mark in citing for key in mark.keys]
            if not all(cited) or any(mark.form == "file" and self._is_mentioned(mark) for mark in citing):
                continue
            passages = [passage for some in cited for passage in some]
            holder = self._holder(claim, passages, may_describe=self._is_a_subject(citing[0], part))
            if holder and not self._covers_what_precedes(part, passages):
                yield self._finding(citing[0], holder, "which does not say that")

    def _is_a_subject(self, mark: CitationMark, part: Part) -> bool:
        return mark.form == "prose" or not self._stems(self._bare[part.start : mark.start])

    def _shifted(self, key: str) -> str:
        return str(int(key) + self._shift) if key.isdecimal() and len(key) < 6 else key

    def _passages(self, key: str) -> list[LabelledPassage]:
        """The passages that a label surely means."""
        if key in self._own_list:
            return self._own_list[key]
        if not key.isdecimal() and not self._labels.all_are_named:
            return []
        return self._labels.by_key.get(self._shifted(key), [])

    def _references(self, marks: Sequence[CitationMark]) -> dict[str, list[LabelledPassage]]:
        """An answer may number its sources anew, in a list at its end: "[1] faq.md"."""
        text = self._answer.text
        found: dict[str, list[LabelledPassage]] = {}
        used: set[str] = set()
        for mark in marks:
            opens_a_line = not text[text.rfind("\n", 0, mark.start) + 1 : mark.start].strip(" -*")
            line = text[mark.end : mark.end + _LONGEST_CLAIM].partition("\n")[0].casefold()
            if opens_a_line and mark.keys[0] in used and mark.keys[0].isdecimal() and any(map(str.isalnum, line)):
                named = [key for key in self._labels.by_key if len(key) > 3 and key in line]
                if named or self._labels.is_by_position:
                    found[mark.keys[0]] = [passage for key in named for passage in self._labels.by_key[key]]
            used.update(mark.keys)
        return found

    def _scopes(self, part: Part) -> Iterator[tuple[str, list[CitationMark]]]:
        """Yield each stretch of text with the marks that vouch for it."""
        marks, text = self._marks[part], self._bare
        if not self._stems(text[part.start : part.end]):  # a line such as "Source: faq.md"
            if part != next(one for one in self._marks if self._marks[one]) or part == self._answer.parts[0]:
                return
            is_last = len(self._stems(text[part.end : part.end + _LONGEST_CLAIM])) < _LEAST_LEAD
            if is_last:  # such lines vouch together for all that stands above them
                every = [mark for some in self._marks.values() for mark in some]
                yield text[self._answer.parts[0].start : part.start], every
            return
        runs: list[list[CitationMark]] = []
        for mark in marks:
            if runs and len(self._stems(text[runs[-1][-1].end : mark.start])) < _LEAST_LEAD:
                runs[-1].append(mark)
            else:
                runs.append([mark])
        ends_with_a_mark = not self._stems(text[marks[-1].end : part.end])
        if len(runs) == 1 or not (ends_with_a_mark and all(mark.is_apart for mark in marks)):
            is_closed = marks[-1].is_apart and len(self._stems(text[part.start : marks[0].start])) > _LEAST_LEAD
            yield text[part.start : marks[-1].end if is_closed else part.end], marks
            return
        start = part.start
        for run in runs:
            yield text[start : run[0].start], run
            start = run[-1].end

    def _covers_what_precedes(self, part: Part, cited: Sequence[LabelledPassage]) -> bool:
        """Say whether a paragraph's only marks stand at its end, and are right for its earlier sentences."""
        text = self._answer.text
        start = max(text.rfind("\n", 0, part.start) + 1, self._answer.parts[0].start, part.start - _LONGEST_CLAIM)
        if self._bare[start : part.start] != text[start : part.start] or not self._marks[part][-1].is_apart:
            return False
        stems = self._stems(text[start : part.start])
        held = stems & set().union(*(self._index[passage] for passage in cited if passage in self._index))
        return len(held) > _LEAST_LEAD and len(held) >= _LEAST_SHARE * len(stems)

    def _is_mentioned(self, mark: CitationMark) -> bool:
        """Say whether a passage speaks of this file, so that the answer may only be repeating that."""
        others = (one for one in self._labels.passages if mark.keys[0] not in one.labels)
        return any(mark.keys[0] in passage.text.casefold() for passage in others)

    def _holder(self, claim: str, cited: Sequence[LabelledPassage], *, may_describe: bool = False) -> _Holder | None:
        """Find a passage that has most of a claim's words, where the cited ones clearly do not.

        A claim such as "Passage 2 gives baking times" `may_describe` its passage in words that another one has.
        """
        terms = self._terms(claim[-_LONGEST_CLAIM:])
        stems, figures = stems_of(terms), {term.stem for term in terms if term.sort == "number"}
        if not stems or not self._index:
            return None
        best = max(self._index, key=lambda passage: len(stems & self._index[passage]))
        held = stems & self._index[best]
        in_cited = stems & set().union(*(self._index[passage] for passage in cited))
        lead = len(held - in_cited) + len(figures & held - in_cited)  # a figure counts twice
        if lead < max(_LEAST_LEAD, _ODDS * len(in_cited - held)) or figures & in_cited - held:
            return None
        has_most = len(held) >= _LEAST_SHARE * len(stems) and figures <= held
        is_clear = lead >= _CLEAR_LEAD and 2 * len(held) >= len(stems) and len(in_cited) <= _LEAST_SHARE * len(held)
        differs_by_a_figure = bool(figures - in_cited) and in_cited <= held  # as the passages on two plans do
        cited_has_little = not in_cited if may_describe else 2 * len(in_cited) <= len(held)
        if not (is_clear or (has_most and (differs_by_a_figure or cited_has_little))):
            return None
        sentences = [best.text[start:end] for start, end in sentence_spans(best.text)]
        sentence = max(sentences, key=lambda one: len(stems & self._stems(one)))
        denies = has_a_denial(claim.partition(",")[2] if claim.lstrip()[:3].lower() == "no," else claim)
        if denies and not has_a_denial(best.text) and (may_describe or lead < _CLEAR_LEAD):
            return None  # "Passage 1 does not mention returns."
        return _Holder(best, sentence.strip(" :"))

    @cached_property
    def _index(self) -> dict[LabelledPassage, set[str]]:
        """The stems of each passage."""
        passages = self._labels.passages
        if sum(len(passage.text) for passage in passages) > _MOST_COMPARED:
            return {}
        return {passage: self._stems(passage.text) for passage in passages}

    @cached_property
    def _vocabulary(self) -> set[str]:
        return set().union(*self._index.values())

    def _terms(self, text: str) -> list[Term]:
        terms = terms_in(text, 0, len(text), self._language)
        return [term for term in terms if not _PASSAGE_WORD.fullmatch(term.form)]

    def _stems(self, text: str) -> set[str]:
        return stems_of(self._terms(text))

    def _finding(self, mark: CitationMark, holder: _Holder | None, fault: str) -> Finding:
        sentence = f"It cites {quoted(self._answer.text[mark.start : mark.end])}, {fault}"
        if holder is None:
            return Finding(mark.start, mark.end, "miscited", f"{sentence}.")
        name = self._name(holder.passage, mark.keys[0])
        sentence = f"{sentence}; the right passage is {name}: {quoted(holder.sentence)}."
        return Finding(mark.start, mark.end, "miscited", sentence, support=support_for(holder.sentence, self._chat))

    def _name(self, passage: LabelledPassage, like: str) -> str:
        """Call a passage by the sort of label that the answer used."""
        by_sort = defaultdict(list)
        for key, label in passage.labels.items():
            by_sort[_sort_of(key)].append((key, label))
        if not by_sort:
            return "this one"
        key, label = (by_sort.get(_sort_of(like)) or list(by_sort.values())[-1])[-1]
        return f"[{int(key) - self._shift}]" if key.isdecimal() and len(key) < 6 else quoted(label)


def _sort_of(key: str) -> str:
    return "file" if _FILE.fullmatch(key) else shape_of(key)
