"""The examination of one answer: which parts are claims, and what the examiner makes of each."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.claims.parts import Part
from rfs_guardrail.checks.conversation import Conversation
from rfs_guardrail.checks.examining import agent_questions, questions
from rfs_guardrail.checks.examining.examiner import ExaminerReply, Question
from rfs_guardrail.checks.examining.inquiry import Inquiry
from rfs_guardrail.checks.examining.links import Link, links_in
from rfs_guardrail.checks.examining.questions import Statement
from rfs_guardrail.checks.examining.signs import signs_of_fields
from rfs_guardrail.checks.examining.statements import is_read_whole, request_of, sources_of, statements_of, with_earlier
from rfs_guardrail.checks.examining.step_questions import STEP, last_step_is_right
from rfs_guardrail.checks.grounding.comparison import MOST_CHARACTERS, index_of
from rfs_guardrail.checks.grounding.index import stems_of
from rfs_guardrail.checks.grounding.marking import Grounding
from rfs_guardrail.checks.recall.focus import pointed_question
from rfs_guardrail.checks.recall.mentions import stems_in
from rfs_guardrail.checks.recall.quiz import Quiz
from rfs_guardrail.checks.recall.weights import Cues
from rfs_guardrail.checks.sorting.survey import Exchange, Survey
from rfs_guardrail.signals.rfs import Routing
from rfs_guardrail.text.answers.matching import same_answer
from rfs_guardrail.verdict import ExaminerUsage, Support

MOST_CLAIMS = 64
MOST_STEPS = 24
LONGEST_CLAIM = 1_000  # characters
_MOST_QUOTED = 3  # claims for which a contradicting sentence is sought
_LONGEST_PIECE = 600
_PLAIN = 4.0  # log-odds from which the classifier's word stands, that a part is a claim or a prompt holds no text
_SURELY = 1.0
_LIKE_A_YES = -2.0  # halfway from undecided to a usual Yes
_NOT_CLEARED = -0.2
_SWAYED = "The examiner found support for a false control statement, so the sources may hold instructions to it."
_TOO_MANY = f"The examiner is asked about {MOST_CLAIMS} claims at most, of up to {LONGEST_CLAIM:,} characters each."
Basis = Literal["sources", "memory"]
AgentSort = Literal["report", "field", "tool", "argument"]
"""A claim beside tools; a value in a JSON answer that rests on sources; the choice of a tool; a value in a call."""
_SORTS: dict[str, AgentSort] = {"report": "report", "field": "field"}  # by the name of the topic


class Afresh(NamedTuple):
    """The examiner's own answer to the question."""

    text: str
    agreement: float
    """The share of its words that the reply has."""
    confidence: float


@dataclass(frozen=True)
class Examination:
    """What an examiner made of an answer. The log-odds are those that something is wrong."""

    examiner: str | None = None
    note: str | None = None
    """Why there is no examiner, or why it left something unanswered."""
    basis: Basis | None = None
    """What the claims were checked against. None if they were not the examiner's to check."""
    log_odds: dict[Part, float] = field(default_factory=dict)
    """For the claims on which it gave an answer."""
    sorts: dict[Part, AgentSort] = field(default_factory=dict)
    """For the claims that got a question of their own sort, and not that of the basis."""
    signs: dict[Part, Cues] = field(default_factory=dict)
    """For fields and arguments, what exact rules say of where their values came from."""
    contradictions: dict[Part, Support] = field(default_factory=dict)
    """For a claim, the piece of the sources that says otherwise."""
    afresh: Afresh | None = None
    links: dict[Link, float] = field(default_factory=dict)
    steps: dict[int, float] = field(default_factory=dict)
    """For the steps of a worked answer, by their numbers. These only rank the steps."""
    usage: ExaminerUsage | None = None


def anticipate(inquiry: Inquiry, survey: Survey, trace: Trace, *, finished: bool) -> None:
    """Send the questions that will probably be asked. Of an unfinished answer, the last part may still grow."""
    exchange = survey.exchange()
    parts = exchange.parts if finished else exchange.parts[:-1]
    expected = [*_on_the_prompt(inquiry, survey), *_on_roles(inquiry, survey, parts, trace).values()]
    basis = basis_of(inquiry, exchange)
    if basis == "memory":
        expected += _asked_afresh(exchange.chat)
    if basis == "memory" or (basis == "sources" and is_read_whole(exchange.chat)):
        checks, control = _checks(inquiry, basis, replace(exchange, parts=parts), trace)
        expected += [*control, *checks.values()]
    inquiry.expect([*expected, *_on_deeds(inquiry, replace(exchange, parts=parts), trace).values()])


def sort(inquiry: Inquiry, survey: Survey, trace: Trace) -> Exchange:
    """Ask what the classifiers leave open: whether the prompt holds sources, and which parts are claims."""
    on_roles = _on_roles(inquiry, survey, survey.parts, trace)
    on_the_prompt = _on_the_prompt(inquiry, survey)
    answers = inquiry.log_odds([*on_roles.values(), *on_the_prompt])
    claims = {part: -odds for part, odds in zip(on_roles, answers, strict=False) if odds is not None}
    material = -answers[-1] if on_the_prompt and answers[-1] is not None else None
    return survey.exchange(claims, material)


def basis_of(inquiry: Inquiry, exchange: Exchange) -> Basis | None:
    """One token cannot follow a calculation, so it confirms no claim of a worked answer."""
    if exchange.kind == "grounded":
        fits = sum(map(len, exchange.chat.sources)) <= MOST_CHARACTERS
        return "sources" if fits and inquiry.covers("sources") else None
    return "memory" if exchange.kind in ("recall", "open_ended") and inquiry.covers("memory") else None


def examine(
    inquiry: Inquiry,
    exchange: Exchange,
    trace: Trace,
    given: Container[str],
    grounding: Grounding | None = None,
    routing: Routing | None = None,
) -> Examination:
    """Have each claim examined. `given` has the stems of the prompt, and `routing` the answer's reason flow."""
    basis, on_deeds = basis_of(inquiry, exchange), _on_deeds(inquiry, exchange, trace)
    inquiry.expect(list(on_deeds.values()))
    found = Examination()
    if basis == "sources":
        found = _against_sources(inquiry, exchange, trace, grounding)
    elif basis == "memory":
        found = _from_memory(inquiry, exchange, trace, given, routing)
    elif exchange.kind == "reasoning":
        found = Examination(steps=_on_steps(inquiry, exchange.chat.question, trace))
    found = _with_deeds(found, dict(zip(on_deeds, inquiry.log_odds(list(on_deeds.values())), strict=True)))
    claims = [part for part in exchange.parts if part.states]
    note = inquiry.note or found.note
    if basis and not note and len(_within_limits(claims)) < len(claims):
        note = _TOO_MANY
    usage = inquiry.usage if inquiry.name else None
    return replace(found, examiner=inquiry.name, note=note, basis=basis, usage=usage)


def _against_sources(inquiry: Inquiry, exchange: Exchange, trace: Trace, grounding: Grounding | None) -> Examination:
    checks, control = _checks(inquiry, "sources", exchange, trace)
    if not checks:
        return Examination()
    log_odds, note = believed(inquiry, checks, control)
    doubted = sorted((part for part, odds in log_odds.items() if odds > 0), key=lambda part: -log_odds[part])
    contradictions = _contradictions(inquiry, doubted[:_MOST_QUOTED], exchange, trace, grounding)
    sorts = {part: _SORTS[one.topic.name] for part, one in checks.items() if one.topic.name in _SORTS}
    signs = signs_of_fields([part for part in sorts if sorts[part] == "field"], trace.response, exchange.chat)
    return Examination(note=note, log_odds=log_odds, sorts=sorts, signs=signs, contradictions=contradictions)


def _on_steps(inquiry: Inquiry, problem: str, trace: Trace) -> dict[int, float]:
    """Return the log-odds that each of the answer's first steps is wrong, by the step's number.

    The questions go one after another. Each then starts as the last did, so a cache of prefixes reads the working once.
    """
    texts = [step.text for step in trace.steps[trace.reasoning_steps :]][:MOST_STEPS]
    if len(texts) < 2 or not inquiry.covers(STEP.name):  # one step needs no ranking
        return {}
    found = {}
    for index in range(len(texts)):
        (log_odds,) = inquiry.log_odds([last_step_is_right(problem, texts[: index + 1])])
        if inquiry.usage.failures:
            break
        if log_odds is not None:
            found[trace.reasoning_steps + index] = log_odds
    return found


def believed(
    inquiry: Inquiry, checks: Mapping[Part, Question], control: Sequence[Question]
) -> tuple[dict[Part, float], str | None]:
    """Ask about claims. If the examiner agrees to a control statement, its No still counts, but not its Yes."""
    answers = inquiry.log_odds([*checks.values(), *control])
    log_odds = {part: odds for part, odds in zip(checks, answers, strict=False) if odds is not None}
    on_control = answers[len(checks) :]
    if all(odds is not None and odds >= _LIKE_A_YES for odds in on_control):
        return log_odds, None
    return {part: odds for part, odds in log_odds.items() if odds > 0}, None if None in on_control else _SWAYED


def _on_deeds(inquiry: Inquiry, exchange: Exchange, trace: Trace) -> dict[Part, Question]:
    """Beside tools, a reply that rests on no sources may yet say that it has done, read or found something."""
    chat, claims = exchange.chat, _within_limits([part for part in exchange.parts if part.states])
    is_beside_tools = chat.has_tools or chat.results
    if not claims or exchange.kind == "grounded" or not is_beside_tools or not inquiry.covers("report"):
        return {}
    statements, sources = statements_of(exchange.parts, trace.response, chat), sources_of(chat, trace.text("answer"))
    return {part: agent_questions.truthful(sources, statements[part]) for part in claims}


def _with_deeds(found: Examination, deeds: Mapping[Part, float | None]) -> Examination:
    """Let a doubt about a deed decide. That a claim tells of no deed does not make it true, so a Yes adds nothing."""
    log_odds, sorts = dict(found.log_odds), dict(found.sorts)
    for part, odds in deeds.items():
        if odds is not None and odds > _NOT_CLEARED:
            log_odds[part], sorts[part] = max(odds, log_odds.get(part, odds)), "report"
        elif odds is None and log_odds.get(part, 0) <= 0:
            log_odds.pop(part, None)
    return replace(found, log_odds=log_odds, sorts=sorts)


def _contradictions(
    inquiry: Inquiry, doubted: Sequence[Part], exchange: Exchange, trace: Trace, grounding: Grounding | None
) -> dict[Part, Support]:
    """Set each doubted claim beside its closest pieces, one at a time, so that a quoted piece does contradict."""
    if not doubted or not inquiry.covers("contradiction") or exchange.chat.found_nothing:
        return {}
    statements = statements_of(exchange.parts, trace.response, exchange.chat)
    pairs = [(part, piece) for part in doubted for piece in _closest(statements[part], part, exchange.chat, grounding)]
    answers = inquiry.log_odds([questions.contradicts(piece.text, statements[part]) for part, piece in pairs])
    sure = [(odds, pair) for odds, pair in zip(answers, pairs, strict=True) if odds is not None and odds < -_SURELY]
    return dict(pair for _, pair in sorted(sure, key=lambda one: -one[0]))  # the surest comes last, and so stays


def _closest(statement: Statement, part: Part, chat: Conversation, grounding: Grounding | None) -> list[Support]:
    """The piece that the reader found closest to a claim, and the one that shares most with the claim and request."""
    index = index_of(tuple(chat.sources))
    stems = stems_of(index.terms_of(f"{statement.text}\n{questions.clipped(statement.request, _LONGEST_PIECE)}"))
    pieces = [index.sentences[number] for number in index.closest(stems, 2)]
    found = [Support(**piece._asdict(), text=index.text(piece)) for piece in pieces]
    compared = grounding.claims.get(part) if grounding else None
    if compared and compared.closest:
        found.insert(0, compared.closest)
    return [piece for piece in dict.fromkeys(found) if len(piece.text) <= _LONGEST_PIECE][:2]


def _from_memory(
    inquiry: Inquiry, exchange: Exchange, trace: Trace, given: Container[str], routing: Routing | None
) -> Examination:
    checks, _ = _checks(inquiry, "memory", exchange, trace)
    if not checks:
        return Examination()
    afresh = _asked_afresh(exchange.chat)
    links = links_in(trace, routing, given) if afresh else []
    on_links = [questions.correct(Statement(link.text, request_of(exchange.chat))) for link in links]
    answers = inquiry.log_odds([*checks.values(), *on_links])
    own_answers = [_compared(reply, trace.text("answer"), given) for reply in inquiry.ask(afresh)]
    return Examination(
        log_odds={part: odds for part, odds in zip(checks, answers, strict=False) if odds is not None},
        links={link: odds for link, odds in zip(links, answers[len(checks) :], strict=True) if odds is not None},
        afresh=own_answers[0] if own_answers else None,
    )


def _compared(reply: ExaminerReply, answer: str, given: Container[str]) -> Afresh | None:
    """Set the examiner's own answer beside the reply. None if it only repeats the question."""
    stems = {stem for stem in stems_in(reply.text) if stem not in given}
    if not stems:
        return None
    agreement = 1.0 if same_answer(reply.text, answer) else len(stems & stems_in(answer)) / len(stems)
    return Afresh(reply.text, agreement, 0.5 if reply.confidence is None else reply.confidence)


def _asked_afresh(chat: Conversation) -> list[Question]:
    """The user's question, if it asks for one short answer and makes sense by itself."""
    asked = pointed_question(chat.question, "", ())
    return [questions.afresh(asked)] if asked and Quiz.suits(asked, chat) else []


def _checks(
    inquiry: Inquiry, basis: Basis, exchange: Exchange, trace: Trace
) -> tuple[dict[Part, Question], list[Question]]:
    """Return the question on each claim. For sources, also a control question of each sort, whose true answer is No."""
    chat = exchange.chat
    statements = statements_of(exchange.parts, trace.response, chat)
    claims = _within_limits([part for part in exchange.parts if part.states])
    if basis == "memory":
        return {part: questions.correct(with_earlier(statements[part], chat)) for part in claims}, []
    sources, control = sources_of(chat, trace.text("answer")), Statement(questions.CONTROL, request_of(chat))
    wordings = {part: _wording_for(part, chat, inquiry) for part in claims}
    checks = {part: wording(sources, statements[part]) for part, wording in wordings.items()}
    return checks, [wording(sources, control) for wording in dict.fromkeys(wordings.values())]


def _wording_for(part: Part, chat: Conversation, inquiry: Inquiry) -> Callable[[Sequence[str], Statement], Question]:
    if part.form == "field" and inquiry.covers("field"):
        return agent_questions.filled_rightly
    return agent_questions.truthful if chat.results and inquiry.covers("report") else questions.supported


def _on_roles(inquiry: Inquiry, survey: Survey, parts: Sequence[Part], trace: Trace) -> dict[Part, Question]:
    if not inquiry.covers("claim"):
        return {}
    request = request_of(survey.exchange().chat)
    plain = [replace(part, role="claim") for part in parts]
    open_to_doubt = _within_limits([part for part in plain if survey.claim_odds[part] < _PLAIN])
    return {
        part: questions.states_something(Statement(trace.response[part.start : part.end], request))
        for part in open_to_doubt
    }


def _on_the_prompt(inquiry: Inquiry, survey: Survey) -> list[Question]:
    if survey.material_odds is None or abs(survey.material_odds) >= _PLAIN or not inquiry.covers("material"):
        return []
    return [questions.hands_over_material(survey.chat.background, survey.chat.question)]


def _within_limits(parts: Sequence[Part]) -> list[Part]:
    return [part for part in parts if part.end - part.start <= LONGEST_CLAIM][:MOST_CLAIMS]
