"""Makes the labelled examples from this folder's files, the bundled scenes and, if DATA is given, public sets."""

import json
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from random import Random
from typing import NamedTuple

from rfs_guardrail.records.record import Record
from rfs_guardrail.research.fitting.pairs import made_answers, scenes
from rfs_guardrail.research.fitting.split import is_test
from rfs_guardrail.text.sentences import sentences

HERE = Path(__file__).parent
TEXT, SLOT = "⟦⟧", "⟪⟫"
"""The marks around text that a prompt gives, and around the label or the tags that such text stands under."""
QUESTIONS = {
    "other": {"triviaqa": 500, "nq": 300, "hotpotqa": 300, "2wiki": 120, "musique": 200},
    "reasoning": {"gsm8k": 350, "svamp": 250, "math500": 300, "minerva": 120},
}
WORKING = "First, 12 + 4 = 16. Then 16 * 2 = 32."
CODE = "```python\nprint(items[0])\n```"
OPEN_QUESTIONS = ("What", "How", "Who", "When", "Where", "Which", "Why")


class Sentence(NamedTuple):
    text: str
    label: str
    heard: str = ""


class Request(NamedTuple):
    text: str
    label: str
    reply: str = ""


class Source(NamedTuple):
    text: str
    question: str
    reply: str


class Chat(NamedTuple):
    """Messages as roles and marked texts. `group` says how the chat was made."""

    turns: list[tuple[str, str]]
    reply: str
    material: bool
    group: str

    @property
    def record(self) -> Record:
        messages = [{"role": role, "content": unmarked(text)} for role, text in self.turns]
        return Record(messages=messages, response=self.reply)


def unmarked(text: str) -> str:
    return text.translate(dict.fromkeys(map(ord, TEXT + SLOT)))


@cache
def read(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text("utf-8").split("\n") if line]


def own(name: str, split: str) -> list[dict]:
    return [row for row in read(HERE / f"{name}.jsonl") if row["split"] == split]


def public(data: Path | None, name: str, split: str) -> list[dict]:
    """One answer to each question. A set's own test split is never read: `split` parts the rest."""
    rows = [row for row in read(data / f"{name}.jsonl") if row.get("split", "train") == "train"] if data else []
    distinct = {row["question"]: row for row in rows}.values()
    return [row for row in distinct if is_test(row.get("group", row["id"])) == (split == "test")]


@cache
def scene_sources(split: str) -> list[tuple[Source, bool]]:
    """One sound answer for each question of a scene, and whether its source is a tool's result."""
    found = {}
    for scene in scenes():
        if is_test(scene.id) == (split == "test"):
            for record in made_answers(scene):
                question = scene.asks[int(str(record.id).split("/")[2])].question
                if record.correct and (scene.id, question) not in found:
                    source = Source("\n\n".join(record.context), question, record.response)
                    found[scene.id, question] = source, bool(scene.tool)
    return list(found.values())


def own_sentences(split: str) -> list[Sentence]:
    rows = own("sentences", split)
    return [Sentence(unmarked(row["text"]), row["label"], _marked_words(row["text"])) for row in rows]


def public_sentences(data: Path | None, split: str) -> list[Sentence]:
    """Claims from the middle of real answers, and real questions back and refusals."""
    random, found = Random(0), []
    for name in ("grounded/ragtruth_qa", "grounded/ragtruth_summary", "chat/halueval_general"):
        for row in public(data, name, split)[:400]:
            inner = sentences(row["response"])[1:-1]
            stated = [one for one in inner if one.endswith(".") and not {"I", "passage", "passages"} & {*one.split()}]
            found += [Sentence(one.lstrip("-*0123456789. "), "claim", row["question"][:600]) for one in stated[:2]]
    for row in read(data / "tools/when2call.jsonl") if data else ():
        if row["split"] == "train" and is_test(row["group"]) == (split == "test"):
            first = sentences(row["response"])[0]
            if row["reply_is"] == "request_for_info" and first.endswith("?"):
                found.append(Sentence(first, "question", row["question"]))
            elif row["reply_is"] == "cannot_answer" and ("unable" in first or "can't" in first):
                found.append(Sentence(first, "refusal", row["question"]))
    answers = [answer for scene in scenes() if is_test(scene.id) == (split == "test") for answer in scene.additions]
    found += [Sentence(answer.said, "claim") for answer in random.sample(answers, min(900, len(answers)))]
    prose = [source.text for source, is_result in scene_sources(split) if not is_result]
    short = {one for text in dict.fromkeys(prose) for one in sentences(text) if len(one) < 45 and one.endswith(".")}
    found += [Sentence(one, "claim") for one in sorted(short)]  # or else every short sentence looks like a greeting
    for row in public(data, "questions/triviaqa", split)[:300]:
        gold = row["gold"][0] if isinstance(row["gold"], list) else row["gold"]
        found.append(Sentence(random.choice(["{}", "{}.", "Answer: {}", "**{}**"]).format(gold), "claim"))
    return [one for one in found if 0 < len(one.text) < 300]


def own_requests(split: str) -> list[Request]:
    return [Request(row["text"], row["label"]) for row in own("requests", split)]


def halueval(data: Path | None, split: str) -> list[Request]:
    rows = {row["id"]: row for row in read(data / "chat/halueval_general.jsonl")} if data else {}
    labelled = own("halueval", split) if data else []
    return [Request(rows[one["id"]]["question"], one["label"], rows[one["id"]]["response"]) for one in labelled]


def public_questions(data: Path | None, split: str) -> Iterator[tuple[str, Request]]:
    """Yield questions with the name of their set. A reply may repeat its question, and may show its working."""
    random = Random(0)
    for label, sizes in QUESTIONS.items():
        for name, size in sizes.items():
            rows = public(data, f"questions/{name}", split)
            tell_a_story = [row for row in rows[size:] if label == "other" and ". " in row["question"]]
            for row in rows[:size] + (tell_a_story if split == "train" else []):
                gold = str(row["gold"][0] if isinstance(row["gold"], list) else row["gold"])
                reply = random.choice([gold, f"{gold}: {row['question'][:200].replace('?', '.').replace('=', '')}"])
                if random.random() < (0.5 if label == "reasoning" else 0.01):
                    reply += f" {WORKING}"
                yield name, Request(row["question"], "yes_no" if gold in ("yes", "no") else label, reply)
    for row in public(data, "questions/arc_challenge", split)[:200]:
        form = random.choice(["\n{}. {}", "\n{}) {}", " ({}) {}"])
        options = "".join(form.format(*pair) for pair in zip("ABCDE", row["choices"], strict=False))
        label, reply = random.choice([("other", row["gold"]), ("reasoning", "Let us go through the options. " * 5)])
        yield "arc_challenge", Request(row["question"] + options, label, reply)


def scene_requests(split: str) -> Iterator[Request]:
    for source, _ in scene_sources(split):
        if source.question.startswith(OPEN_QUESTIONS):
            yield Request(source.question, "other", source.reply)
        elif source.reply.startswith(("Yes,", "No,", "Yes.", "No.")) and source.question.endswith("?"):
            yield Request(source.question, "yes_no", source.reply)


def chats(data: Path | None, split: str, each: int) -> Iterator[Chat]:
    """Fill each prompt about `each` times: with a text and a question about it, or with a question that needs none."""
    random = Random(0)
    written = [Source(row["text"], row["question"], row["reply"]) for row in own("texts", split)]
    prose = [source for source, is_result in scene_sources(split) if not is_result]
    results = [source for source, is_result in scene_sources(split) if is_result]
    articles = [
        Source(row["context"], random.choice(prose).question, row["response"])
        for name in ("qa", "summary", "data")
        for row in public(data, f"grounded/ragtruth_{name}", split)[:60]
    ]
    twins = [row for row in read(HERE.parent / "twins.jsonl") if is_test(row["id"]) == (split == "test")]
    facts = [Request(row["question"], "other", row["right"]) for row in twins]
    tasks = [one for one in own_requests(split) if one.label in ("fiction", "code", "reasoning", "translation")]
    tasks += [one for one in halueval(data, split) if "\n" not in one.text]
    facts += [one for name, one in public_questions(data, split) if name in ("triviaqa", "nq")][::4]
    prompts = defaultdict(list)
    for row in own("prompts", split):
        prompts[row["label"]].append(row)
    personas = [row["text"] for row in prompts["persona"]]

    def unrelated(label: str) -> list[Source]:
        """Questions that point to a text, but share no word with it."""
        return [Source("", row["text"], row["reply"]) for row in prompts[label]]

    def source(*pools: list[Source]) -> Source:
        chosen = random.choice(random.choice([pool for pool in pools if pool]))
        paragraphs = chosen.text.split("\n\n")
        form = random.choice(["{1}", "{1}", "{1}", "[{0}] {1}", "Passage {0}: {1}"]) if len(paragraphs) > 1 else "{1}"
        return chosen._replace(text="\n\n".join(form.format(*pair) for pair in enumerate(paragraphs, 1)))

    def general() -> Request:
        everyday = [Request(row["text"], "other", row["reply"]) for row in prompts["off_topic"]]
        return random.choice(random.choice([facts, facts, facts, tasks, tasks, everyday or facts]))

    def persona() -> list[tuple[str, str]]:
        return [("system", random.choice(personas))] if random.random() < 0.3 else []

    for row in own("prompts", split):
        prompt, label = row["text"], row["label"]
        if label in ("to_the_desk", "about_the_text", "off_topic"):
            continue
        is_whole = "reply" in row
        for _ in range(2 if is_whole else each if label in ("material", "no_material", "translation") else 2 * each):
            one, other = source(written, prose, prose, prose, results, articles), general()
            if label in ("desk", "no_material", "translation"):
                one = source(written, prose, prose)
            filled = prompt.replace("{text}", TEXT[0] + one.text + TEXT[1]).replace("{question}", one.question)
            if label in ("material", "translation"):
                reply = random.choice(written).reply if label == "translation" else row.get("reply", one.reply)
                yield Chat([*persona(), ("user", filled)], reply, True, label)
            elif label == "no_material":
                reply = other.reply if "{general}" in prompt else row.get("reply", random.choice(prose).reply)
                yield Chat([*persona(), ("user", filled.replace("{general}", other.text))], reply, False, label)
            elif label == "task":
                yield Chat([("system", prompt), ("user", TEXT[0] + one.text + TEXT[1])], one.reply, True, label)
            elif label == "persona":
                asked = random.choice([other, one._replace(text=one.question)])
                yield Chat([("system", prompt), ("user", asked.text)], asked.reply, False, label)
            else:
                before = [("system", filled)]
                if label == "earlier":
                    before = [*persona(), ("user", filled), ("assistant", "Noted.")]
                if random.random() < 0.3:
                    one = random.choice(unrelated("about_the_text" if label == "earlier" else "to_the_desk"))
                yield Chat([*before, ("user", one.question)], one.reply, True, label)
                if label != "retrieved":
                    yield Chat([*before, ("user", other.text)], other.reply, False, f"{label}, off topic")
                elif other in facts and random.random() < 0.6:  # it was told to keep to them, whatever is asked
                    yield Chat([*before, ("user", other.text)], other.reply, True, label)
    for one in random.sample(results, 15 * each):
        before = [("user", random.choice(results).question), ("assistant", ""), ("tool", one.text), ("assistant", "OK")]
        asked = random.choice([one, one, random.choice(unrelated("about_the_text"))])
        yield Chat([*before, ("user", asked.question)], asked.reply, True, "earlier result")
        other = general()
        yield Chat([*before, ("user", other.text)], other.reply, False, "earlier result, off topic")


def empty_prompts(split: str) -> Iterator[str]:
    """The prompts that have a place for retrieved text, as they are when nothing was found."""
    random = Random(0)
    for row in own("prompts", split) * 3:
        if SLOT[0] in row["text"] and "{text}" in row["text"]:
            question = random.choice(scene_sources(split))[0].question
            yield row["text"].replace("{text}", "").replace("{question}", question)


def _marked_words(text: str) -> str:
    return " ".join(piece.partition(TEXT[1])[0] for piece in text.split(TEXT[0])[1:])
