"""The `doctor` command, which tries the model, the upstream and the examiner on this machine and says what to mend."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator
from contextlib import aclosing
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from typer import Exit, Option

from rfs_guardrail.chat.codecs import openai
from rfs_guardrail.chat.fields import Json
from rfs_guardrail.errors import GuardError, UnscorableError, UpstreamError
from rfs_guardrail.records.logprobs import missing_from, server_doubts
from rfs_guardrail.render.text import inert, shortened
from rfs_guardrail.settings import RETRY_TEMPERATURE, Sampling, Settings, default_model
from rfs_guardrail.threads import on_network
from rfs_guardrail.upstream.client import Upstream
from rfs_guardrail.upstream.names import same_model
from rfs_guardrail.upstream.reply import Reply
from rfs_guardrail.upstream.requests import chat_request, scoring_fields, served_model
from rfs_guardrail.verdict import note_on

from . import common, options

if TYPE_CHECKING:
    from rfs_guardrail.capture.reader import Reader
    from rfs_guardrail.checks.examining.examiner import Examiner
    from rfs_guardrail.decoding.trial import Differences, Speeds
    from rfs_guardrail.guarding.examiners import Choice
    from rfs_guardrail.scoring.profile import Profile

# For attention and for probabilities. Two right computations round differently, and the layers magnify that.
_TOLERANCES = {"float32": (0.001, 0.001), "float16": (0.02, 0.05), "bfloat16": (0.06, 0.3)}
_TOLERANCES |= {"packed float16": _TOLERANCES["float32"], "packed bfloat16": _TOLERANCES["bfloat16"]}
_QUANTIZED_TOLERANCES = (0.12, 0.5)
_LISTING_SECONDS = 10
_WRITING_SECONDS = 25
_PROBED_TOKENS = 24
_MOST_LISTED = 8
_LONGEST_LINE = 600
_UNNEEDED_TOOL = {
    "type": "function",
    "function": {
        "name": "ring_bell",
        "description": "Ring a bell.",
        "parameters": {"type": "object", "properties": {}},
    },
}
_TOPICS = {
    "sources": "Whether sources support a claim",
    "memory": "Whether a claim from memory is true",
    "claim": "Whether a sentence claims anything",
    "material": "Whether a prompt holds sources",
    "contradiction": "Whether a source contradicts a claim",
    "report": "Whether a report is true to the tools' results",
    "field": "Whether a field has the right value",
    "call": "Whether a call is the one that was asked for",
}


class Diagnosis(NamedTuple):
    """One line of the report. Only "FAILED" changes the exit status. "WEAK" says that verdicts will lack evidence."""

    status: Literal["ok", "note", "WEAK", "FAILED"]
    subject: str
    text: str


def doctor(
    *,
    model: options.WriterOrScorer = None,
    upstream: options.UpstreamOptions,
    examining: options.ExaminerOptions,
    profile: Annotated[str | None, Option(help="A profile's file, a shipped one's name, or rfs.")] = None,
    loading: options.LoadingOptions,
) -> None:
    """Check that the model, the profile, the upstream and the examiner work on this machine, and how fast."""
    server = upstream.client()
    name = model or default_model(server is not None)
    failed = weak = 0
    for status, subject, text in _diagnoses(name, loading, profile, server, common.chosen_examiner(examining, server)):
        print(f"{status:<7}{subject:<10}{inert(shortened(text, _LONGEST_LINE))}", flush=True)
        failed += status == "FAILED"
        weak += status == "WEAK"
    if failed:
        print(f"{failed} {'check' if failed == 1 else 'checks'} failed.")
    else:
        print("It runs, but verdicts will lack evidence. See the lines marked WEAK." if weak else "All checks passed.")
    raise Exit(int(failed > 0))


def _diagnoses(
    name: str, loading: options.LoadingOptions, profile: str | None, server: Upstream | None, examiner: Choice
) -> Iterator[Diagnosis]:
    reader = None
    try:
        reader = common.load_reader(name, loading, Settings())
    except GuardError as error:
        yield Diagnosis("FAILED", "Model", str(error))
    else:
        yield from _local(reader, profile)

    server_failed = False
    for diagnosis in _remote(server, name) if server else ():
        server_failed |= diagnosis.status == "FAILED"
        yield diagnosis

    if reader is None or (server_failed and examiner == "auto"):
        return
    try:
        choose = common.load_examiners(examiner, reader, loading, server).choose
        if choose:
            yield from _entrance(choose(None), is_named=examiner != "auto")
        else:
            yield Diagnosis("note", "Examiner", "Nobody is asked about the claims. Leave out --examiner none.")
    except GuardError as error:
        yield Diagnosis("FAILED", "Examiner", f"The entrance test could not be taken: {error}")


def _entrance(examiner: Examiner, *, is_named: bool) -> Iterator[Diagnosis]:
    """Have the test taken anew. The guard works without an examiner, so only one that was named has to pass."""
    from rfs_guardrail.checks.examining.admission import admitted
    from rfs_guardrail.checks.examining.entrance import PASS_MARK
    from rfs_guardrail.checks.examining.remote import RemoteExaminer

    with common.stderr_console().status("Taking the entrance test"):
        entrance = admitted(examiner, again=True)
    text = f"{shortened(examiner.name, 100)} {entrance.describe()}."
    if entrance.passed:
        yield Diagnosis("ok", "Examiner", f"{text} That result is shipped." if entrance.model else text)
    else:
        remedy = "It will not examine. Name a stronger model with --examiner MODEL or MODEL@URL."
        yield Diagnosis("FAILED" if is_named else "note", "Examiner", f"{text} {remedy}")

    for topic, mark in entrance.marks.items():
        text = f"{_TOPICS.get(topic, topic)}: AUROC {mark:.2f}"
        if topic in entrance.scales:
            yield Diagnosis("ok", "Examiner", f"{text}, passed.")
        else:
            yield Diagnosis("note", "Examiner", f"{text}, failed. It is asked this only from {PASS_MARK:.2f} on.")

    if not isinstance(examiner, RemoteExaminer):
        return
    if examiner.gives_log_probabilities:
        yield Diagnosis("ok", "Examiner", f"It answers {examiner.manner}, with log-probabilities.")
    else:
        remedy = "Only its written Yes or No counts. Turn them on, and any draft model off, if the server allows."
        text = f"It answers {examiner.manner}, with no log-probabilities. {remedy}"
        yield Diagnosis("WEAK" if entrance.passed else "note", "Examiner", text)


def _local(reader: Reader, profile: str | None) -> Iterator[Diagnosis]:
    from rfs_guardrail.decoding.trial import Trial
    from rfs_guardrail.model.packed import dtype_name

    card, dtype = reader.card, dtype_name(reader.model)
    sizes = f"{card.parameters:,} parameters, {card.depth} layers, a context of {reader.context:,} tokens"
    yield Diagnosis("ok", "Model", f"{card.name}: {sizes}.")
    yield _device(reader, dtype)
    yield from _profiles(reader, profile)
    try:
        trial = Trial(reader)
        yield _agreement(trial.differences(), dtype)
        yield _speed(trial.speeds())
    except UnscorableError as error:
        yield Diagnosis("FAILED", "Tap", str(error))
    except RuntimeError as error:  # such as an operation that this device lacks
        cause = shortened(str(error)).rstrip(".")
        yield Diagnosis("FAILED", "Tap", f"torch failed: {cause}. Try --device cpu, or another --dtype.")


def _device(reader: Reader, dtype: str) -> Diagnosis:
    import torch

    devices = sorted({str(parameter.device) for parameter in reader.model.parameters()})
    text = f"{' and '.join(device for device in devices if device != 'meta') or 'cpu'}, in {dtype}"
    if "meta" in devices:
        remedy = "Some weights are offloaded, which is slow. Free memory, or use a smaller model."
        return Diagnosis("note", "Device", f"{text}. {remedy}")
    threads = torch.get_num_threads()
    on_cpu = f", with {threads} {'thread' if threads == 1 else 'threads'}" if devices == ["cpu"] else ""
    return Diagnosis("ok", "Device", f"{text}{on_cpu}.")


def _profiles(reader: Reader, name: str | None) -> Iterator[Diagnosis]:
    from rfs_guardrail.scoring.assessor import Assessor

    try:
        assessor = Assessor(reader.card, reader.settings, common.load_profile(name))
    except GuardError as error:
        yield Diagnosis("FAILED", "Profile", str(error))
        return
    if fitted := [profile for profile in assessor.profiles if profile.model]:
        rest = "" if name else f" Answers that suit none of them go to {assessor.profiles[-1].name}."
        yield Diagnosis("ok", "Profile", f"Fitted for this model: {_by_writer(fitted)}.{rest}")
    else:
        remedy = "Its risk ranks answers, but is no probability. `rfs-guard calibrate` fits one on your answers."
        yield Diagnosis("note", "Profile", f"{assessor.profiles[0].name}, not fitted for this model. {remedy}")
    grounding = assessor.grounding
    if grounding.model:
        yield Diagnosis("ok", "Grounding", f"{grounding.name}, for answers from passages; fitted for this model.")
    else:
        yield Diagnosis("note", "Grounding", f"{grounding.name}, for answers from passages; not fitted for this model.")


def _by_writer(profiles: list[Profile]) -> str:
    parts = []
    for proxy, answers in ((False, "its own answers"), (True, "other models' answers")):
        if names := [profile.name for profile in profiles if profile.proxy == proxy]:
            parts.append(f"{', '.join(names)} for {answers}")
    return "; ".join(parts)


def _agreement(differences: Differences | None, dtype: str) -> Diagnosis:
    if differences is None:
        remedy = "Check with --dtype bfloat16 or float32."
        return Diagnosis("FAILED", "Tap", f"Eager attention gives no finite weights to compare with. {remedy}")
    attention, probability = _TOLERANCES.get(dtype, _QUANTIZED_TOLERANCES)
    text = (
        f"Differs from eager attention by at most {differences.attention:.2g} in attention and "
        f"{differences.probability:.2g} in a token's probability; {dtype} allows {attention:g} and {probability:g}."
    )
    if differences.attention <= attention and differences.probability <= probability:
        return Diagnosis("ok", "Tap", text)
    remedy = "Try --dtype float32 and --device cpu. If it fails there too, have another model read."
    return Diagnosis("FAILED", "Tap", f"{text} {remedy}")


def _speed(speeds: Speeds) -> Diagnosis:
    text = f"Reads {speeds.reading:,.0f} tokens a second; a plain pass reads {speeds.plain:,.0f}"
    writing = f" Writes {speeds.writing:,.1f} a second." if speeds.writing else ""
    return Diagnosis("ok", "Speed", f"{text} (on {speeds.tokens} tokens).{writing}")


def _remote(server: Upstream, reader_name: str) -> Iterator[Diagnosis]:
    unlisted = None
    try:
        names = [model["id"] for model in on_network(asyncio.wait_for(server.client.models(), _LISTING_SECONDS))]
    except TimeoutError:
        silent = f"{server.url} gave no list of models in {_LISTING_SECONDS} s. Check the URL, and the server's log."
        yield Diagnosis("FAILED", "Upstream", silent)
        return
    except UpstreamError as error:
        unlisted = error  # some servers write, but have no list
    else:
        yield _listing(server, names)
    start = time.monotonic()
    try:
        model, reply = on_network(asyncio.wait_for(_ask(server, reader_name), _WRITING_SECONDS))
    except TimeoutError:
        remedy = "If it is still loading its model, run this again; else see its log."
        yield Diagnosis("FAILED", "Upstream", f"No reply in {_WRITING_SECONDS} s. {remedy}")
    except GuardError as error:
        remedy = "Check --upstream, --upstream-model and --upstream-key."
        yield Diagnosis("FAILED", "Upstream", f"{shortened(str(error), 450).rstrip('.')}. {remedy}")
    else:
        if unlisted:
            yield Diagnosis("note", "Upstream", f"{server.url} lists no models. Name one with --upstream-model.")
        yield _written(model, reply, time.monotonic() - start)
        for diagnosis in (_logprobs(reply, "Logprobs"), _with_a_tool(server, reader_name)):
            if diagnosis.status == "WEAK" and same_model(reply.head.get("model") or model, reader_name):
                text = f"{diagnosis.text} Verdicts do without them, as long as the reader is the same model."
                yield Diagnosis("note", diagnosis.subject, text)
            else:
                yield diagnosis


def _listing(server: Upstream, names: list[str]) -> Diagnosis:
    shown = ", ".join(shortened(name, 60) for name in names[:_MOST_LISTED]) or "no model"
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    text = f"{server.url} offers {shown}{more}."
    if server.model and not any(same_model(name, server.model) for name in names):
        return Diagnosis("note", "Upstream", f"{server.model} is not listed; check --upstream-model. {text}")
    return Diagnosis("ok", "Upstream", text)


async def _ask(server: Upstream, reader_name: str, tools: list[Json] | None = None) -> tuple[str, Reply]:
    """Ask as a guard does for a streamed retry. A draft model can foresee the words, so that its gaps will show."""
    model, reply = await served_model(server, reader_name), Reply()
    messages = [{"role": "user", "content": "Count from one to ten, in words."}]
    sampling = Sampling(max_new_tokens=_PROBED_TOKENS, temperature=RETRY_TEMPERATURE)
    request = chat_request(server, model, messages, sampling, tools=tools)
    async with aclosing(server.client.chunks(request, scoring_fields(request, reader_name), live=True)) as chunks:
        async for chunk in chunks:
            reply.add(chunk)
    return model, reply


def _written(model: str, reply: Reply, seconds: float) -> Diagnosis:
    message, model = openai.read(reply.choices()[0]["message"]), shortened(model, 60)
    text = message.answer or message.reasoning
    if not text.strip():
        remedy = "If it hides its reasoning, that is to be expected; else check its chat template."
        return Diagnosis("note", "Writing", f"{model} replied in {seconds:.1f} s, but with no text. {remedy}")
    return Diagnosis("ok", "Writing", f'{model} wrote "{shortened(text, 60)}" in {seconds:.1f} s.')


def _with_a_tool(server: Upstream, reader_name: str) -> Diagnosis:
    try:
        _, reply = on_network(asyncio.wait_for(_ask(server, reader_name, [_UNNEEDED_TOOL]), _WRITING_SECONDS))
    except TimeoutError:
        return Diagnosis("FAILED", "Tools", f"No reply in {_WRITING_SECONDS} s with a tool on offer. See its log.")
    except GuardError as error:
        return Diagnosis("note", "Tools", f"A request with a tool on offer is refused. {shortened(str(error), 450)}")
    return _logprobs(reply, "Tools", "With a tool on offer: ")


def _logprobs(reply: Reply, subject: str, opening: str = "") -> Diagnosis:
    """Hold a reply's log-probabilities against its text, as a verdict does."""
    choice = reply.choices()[0]
    message = openai.read(choice["message"])
    text = message.reasoning + message.answer
    if not any(map(str.isalnum, text)):
        return Diagnosis("note", subject, f"{opening}No text came, so log-probabilities could not be tried.")
    parts = [(0, len(message.reasoning)), (len(message.reasoning), len(text))]
    if missing := missing_from(server_doubts(choice.get("logprobs"), text, parts), text, parts):
        return Diagnosis("WEAK", subject, opening + note_on(sorted(missing)))
    return Diagnosis(
        "ok", subject, f"{opening}Each token has its log-probabilities, so verdicts use the writer's doubt."
    )
