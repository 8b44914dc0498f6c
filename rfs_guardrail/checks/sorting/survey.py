"""What the classifiers make of an exchange before an examiner is asked, and the Exchange that follows from it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from rfs_guardrail.chat.prompt import Prompt
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.arithmetic.questions import asked_sum
from rfs_guardrail.checks.claims.fields import keys_and_value
from rfs_guardrail.checks.claims.parts import Part, Role, parts_of
from rfs_guardrail.checks.conversation import Conversation, conversation_of
from rfs_guardrail.checks.sorting.classifier import Classifier, Features, log_odds, shipped, size_of, wording
from rfs_guardrail.checks.sorting.passages import handed_in, split_passages
from rfs_guardrail.checks.sorting.roles import Heard, names_in, read_parts
from rfs_guardrail.records.record import Record
from rfs_guardrail.settings import INSTRUCTION
from rfs_guardrail.text.words import content_stems, forms
from rfs_guardrail.verdict import Kind

_TRUST = 3.0  # the most that a classifier's log-odds count beside an examiner's, so that a sure examiner wins
_CLAIM_FROM = -0.5  # of their sum
_LIKELY = 0.5
_MOST_TURNS = 12
_MOST_FIELDS = 200
_LOOKED_AT = 6_000  # characters
_SHORTEST_BESIDE_A_RESULT = 200
_PROGRAM = re.compile(r"[(={;<]|```(?!te?xt|markdown)\w")
"""A fence with neither a language nor a program's signs may hold a plain answer."""
_OPTION = re.compile(r"(?:^|\s)\(?([a-cA-C])[).:] ")


@dataclass(frozen=True)
class Exchange:
    """A reply, cut into its parts, with the conversation that it answers."""

    chat: Conversation
    parts: tuple[Part, ...]
    kind: Kind


@dataclass(frozen=True)
class Survey:
    """A reply's parts, with what the fitted classifiers make of them and of the prompt."""

    chat: Conversation
    """With only the sources that the caller named, or that tools returned."""
    parts: tuple[Part, ...]
    """All have the role "claim"."""
    claim_odds: dict[Part, float]
    """The log-odds that each part is a claim."""
    material_odds: float | None
    """The log-odds that the prompt holds a text that the reply must keep to. None if that is not in question."""
    with_material: Conversation
    """The conversation with that text among its sources."""
    grounded: bool
    """Whether the reply rests on sources, if no examiner says."""
    kind: Kind
    """The kind of the reply if it rests on none."""
    roles: dict[Part, Role]
    """Each part's role, if no examiner says."""
    invented: frozenset[Part]
    """The code and the lines of fiction that were asked for, and show no sign of a fact."""

    def exchange(self, claims: Mapping[Part, float] | None = None, material: float | None = None) -> Exchange:
        """Decide. The arguments are an examiner's log-odds of the same things, where it gave any."""
        grounded, claims = self.grounded, claims or {}
        if material is not None and self.material_odds is not None:
            grounded = _clipped(self.material_odds) + material > 0
        chat = self.with_material if grounded else self.chat
        kind: Kind = "grounded" if grounded else self.kind

        roles = dict(self.roles)
        stating = {part for part, role in roles.items() if role != "no_claim"}
        if kind == "open_ended" and (claims or stating <= self.invented):
            roles |= dict.fromkeys(self.invented, "no_claim")
        elif kind == "open_ended":
            kind = "recall"
        for part, odds in claims.items():
            if kind == "open_ended" or part not in self.invented:  # beside sources, a poem must keep to them
                roles[part] = "claim" if _clipped(self.claim_odds[part]) + odds > _CLAIM_FROM else "no_claim"
        if roles and set(roles.values()) == {"no_claim"} and not (kind == "open_ended" and stating):
            kind = "no_claims"
        return Exchange(chat, tuple(replace(part, role=roles[part]) for part in self.parts), kind)


def survey(
    record: Record, trace: Trace, *, called: Sequence[str] = (), allow_fiction: bool = True, unfinished: bool = False
) -> Survey:
    """Read an exchange whose reply has `called` these tools. Without `allow_fiction`, a poem's lines are claims too."""
    chat, parts, reply = _with_retrieved(conversation_of(record), trace.prompt), parts_of(trace), trace.text("answer")
    chat = replace(chat, has_tools=bool(chat.has_tools or trace.prompt.tools or called))
    request, sorts = _request_of(chat, reply)
    full, material_odds, grounded = with_passages(chat), None, True
    has_sources = bool(full.sources) and not full.found_nothing
    if full.context is None and not full.has_results:
        material_odds = log_odds(shipped("material").chances(material_features(full, reply, sorts))["yes"])
        grounded = material_odds > 0 and bool(full.sources)
        if sorts["translation"] > _LIKELY:  # words cannot be compared across languages, so that takes an examiner
            material_odds, grounded = _clipped(material_odds), False
        if not full.sources:  # an examiner may yet find that there is a text
            full = replace(chat, passages=[(chat.background.strip() or chat.question).strip()])
        copied, values = _copied(parts, trace.response, chat.question)
        if copied > 1 and not asked_sum(request):  # an extraction needs no request: a schema may stand for that
            full = full if grounded else replace(chat, passages=[chat.question.strip()])
            material_odds = max(material_odds, 0)  # an examiner decides
            if copied > values / 2:
                material_odds, grounded = None, True

    if grounded and full.request != chat.request:
        sorts["yes_no"] = max(sorts["yes_no"], _request_of(full, reply)[1]["yes_no"])
    heard = Heard(f"{chat.text[:_LOOKED_AT]}\n{chat.text[-_LOOKED_AT:]}")
    readings = read_parts(
        parts, trace.response, heard, sorts, calls=bool(called), has_sources=has_sources, unfinished=unfinished
    )
    odds = {part: reading.odds for part, reading in zip(parts, readings, strict=True)}
    roles = {part: reading.role for part, reading in zip(parts, readings, strict=True)}

    kind: Kind = "recall"
    invented: set[Part] = set()
    programs = {part for part in parts if part.form == "code" and _PROGRAM.search(trace.response, part.start, part.end)}
    if asked_sum(request) or sorts["reasoning"] > _LIKELY:
        kind = "reasoning"
    elif allow_fiction and material_odds is not None and sorts["code"] > _LIKELY and programs:
        kind, invented = "open_ended", programs
        odds |= {part: min(odds[part], _TRUST) for part in parts if part.form == "sentence"}
    elif allow_fiction and material_odds is not None and sorts["fiction"] > _LIKELY and parts:
        lines = {part: trace.response[part.start : part.end] for part in parts if part.form not in ("row", "field")}
        is_about_something_real = bool(names_in(request[:_LOOKED_AT]))
        for part, line in lines.items():
            if not (heard.lacks_a_figure(line) or (is_about_something_real and heard.lacks_a_name(line))):
                invented.add(part)
            odds[part] = min(odds[part], -1.0 if part in invented else 0.0)
        kind = "open_ended"
    return Survey(chat, tuple(parts), odds, material_odds, full, grounded, kind, roles, frozenset(invented))


def with_passages(chat: Conversation, classifier: Classifier | None = None) -> Conversation:
    """Add what the messages seem to hand over, unless the caller named the context."""
    if any(map(str.strip, chat.context or ())):
        return chat
    classifier = classifier or shipped("pieces")
    longest = set(sorted(chat.requests[:-1], key=len)[-_MOST_TURNS:])
    earlier = [handed_in(turn, classifier) for turn in dict.fromkeys(chat.requests[:-1]) if turn in longest]
    system, last = handed_in(chat.system, classifier, is_system=True), handed_in(chat.question, classifier)
    users = [one.passages for one in (*earlier, last)]
    if chat.has_results:  # a sentence or two is then the user's own account, and stays in the request
        users = [passages for passages in users if sum(map(len, passages)) >= _SHORTEST_BESIDE_A_RESULT]
    passages = [*system.passages, *(passage for passages in users for passage in passages)]
    is_empty = (system.has_empty_slot or last.has_empty_slot) and not last.passages
    if is_empty and (last.has_empty_slot or not system.passages):
        return replace(chat, passages=passages, context=[])
    return replace(chat, passages=passages)


def request_features(request: str, reply: str) -> Features:
    is_a_choice = {"a", "b", "c"} <= {letter.lower() for letter in _OPTION.findall(request[-_LOOKED_AT:])}
    features = wording(request) | {"=always": 1.0, "=size": size_of(request)}
    if "```" in reply:
        features["=fence"] = 0.3
    else:
        features["=working"] = 0.3 * min(reply.count("="), 2)
    if is_a_choice:
        features["=choice that is argued" if len(reply) > 120 else "=choice"] = 1.0
    return features


def material_features(chat: Conversation, reply: str, sorts: Mapping[str, float]) -> Features:
    """Describe a conversation that has its passages. Those in the last request count otherwise than earlier ones."""
    held = [passage for passage in chat.passages[-_MOST_TURNS:] if passage in chat.question]
    place = "held" if held else "earlier" if chat.sources else "none"
    text = "\n".join(held or chat.sources)
    request = chat.request.replace(INSTRUCTION, "")
    features = {"=always": 1.0, f"={place}": 1.0, f"={place} size": size_of(text or chat.text)}
    if not text:
        return features
    known = content_stems(f"{text[: 2 * _LOOKED_AT]}\n{text[-_LOOKED_AT:]}")
    for name, stems in (("request", content_stems(request[:1_000])), ("reply", content_stems(reply[:1_000]))):
        features[f"={place} shares {name}"] = 2 * len(stems & known) / (len(stems) + 1)
        features[f"={place} {name} is blank"] = float(not stems)
    features |= {f"={place} {sort}": 0.5 * sorts[sort] for sort in ("reasoning", "fiction", "code", "translation")}
    features |= wording(request, f"{place}:")
    if not held:
        features |= wording(chat.background, "background:") | wording(reply[:120], "reply:")
    elif held == [chat.question.strip()]:  # the task is in the system prompt, if anywhere
        features |= wording(chat.background, "task:")
    return features


def _copied(parts: Sequence[Part], response: str, message: str) -> tuple[int, int]:
    """Count the texts and numbers of a JSON answer that stand in a message, and all of them."""
    fields = [part for part in parts[:_MOST_FIELDS] if part.form == "field"]
    values = [keys_and_value(response[part.start : part.end], part.path or "")[1] for part in fields]
    wordings = [set(forms(str(value))) for value in values if type(value) in (str, int, float)]
    heard = set(forms(f"{message[:_LOOKED_AT]}\n{message[-_LOOKED_AT:]}")) if wordings else set()
    return sum(bool(words) and words <= heard for words in wordings), len(wordings)


def _request_of(chat: Conversation, reply: str) -> tuple[str, dict[str, float]]:
    """The last request that is more than "Make it shorter", and the chance of each sort of request."""
    for turn in reversed(chat.requests[-_MOST_TURNS:]):
        request = (chat.request if turn is chat.question else turn).replace(INSTRUCTION, "").strip()
        sorts = shipped("requests").chances(request_features(request, reply))
        if sorts["follow_up"] < _LIKELY:
            break
    return request, sorts


def _with_retrieved(chat: Conversation, prompt: Prompt) -> Conversation:
    """Take the prompt's sections "retrieved" for the context, unless a tool returned them."""
    ends = [*(start for start, _ in prompt.sections[1:]), len(prompt.text)]
    places = zip(prompt.sections, ends, strict=True)
    pieces = [prompt.text[start:end] for (start, name), end in places if name == "retrieved"]
    new = [piece for piece in pieces if not any(piece in result for result in chat.results)]
    passages = [passage for piece in new for passage in split_passages(piece)]
    return replace(chat, context=passages) if passages and chat.context is None else chat


def _clipped(odds: float) -> float:
    return min(max(odds, -_TRUST), _TRUST)
