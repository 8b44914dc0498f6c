"""What would be slow on a CUDA card, counted on a simulated one."""

import pytest
import tiny
import torch
from devices import CARD, MOST_SYNCS, Simulation, placed, tagged
from helpers import QUESTION, RESPONSE, assert_same_evidence, assert_same_reliance, read, read_beside_passages, write
from torch.utils._python_dispatch import TorchDispatchMode

from rfs_guardrail import Guard, Settings
from rfs_guardrail.capture import attention
from rfs_guardrail.capture.attention import Mask, Rule, attend, slabs
from rfs_guardrail.capture.plan import CapturePlan
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.checks.examining.admission import Examiners
from rfs_guardrail.checks.examining.entrance import Entrance
from rfs_guardrail.checks.examining.local import Depth, LocalExaminer
from rfs_guardrail.checks.examining.scales import Scale
from rfs_guardrail.model.devices import to_device, to_host
from rfs_guardrail.scoring.scorer import Scorer
from rfs_guardrail.scoring.submission import Submission


def test_the_simulation_counts_each_way_of_waiting_for_a_card():
    with Simulation() as simulation:
        numbers = to_device(torch.arange(4), CARD)
        numbers[numbers].sum()
        assert not simulation.syncs
        waiting = [
            numbers.tolist,
            numbers.cpu,
            numbers.nonzero,
            lambda: bool(numbers[0]),
            lambda: numbers[numbers > 1],
            lambda: numbers[numbers[0]],
            lambda: numbers[[0, 1]],
            lambda: torch.ones(2).to(CARD),
            lambda: torch.tensor([1], device=CARD),
        ]
        for count, call in enumerate(waiting, 1):
            call()
            assert len(simulation.syncs) == count


def test_tensors_of_any_kind_come_to_the_host_in_one_copy():
    expected = {
        "flags": torch.tensor([True, False, True]),
        "turned": torch.rand(3, 5).T,
        "column": torch.rand(1, 3)[:, 1],
        "number": torch.tensor(7),
        "empty": torch.zeros(0, 4),
        "narrow": torch.rand(3).bfloat16(),
    }
    with Simulation() as simulation:
        found = to_host({name: to_device(tensor, CARD) for name, tensor in expected.items()})
        assert all(tensor.is_cpu for tensor in found.values())
    assert len(simulation.syncs) == 1
    torch.testing.assert_close(found, expected, atol=0, rtol=0)


def syncs_of(score):
    """Return the syncs of a second answer, for which the cache of prefixes already holds the first."""
    with Simulation() as simulation:
        score("First. ")
        simulation.syncs.clear()
        assert score("Second. ").risk is not None
    return simulation.syncs


@pytest.mark.parametrize(
    ("kind", "layers", "context"), [("qwen3", 36, None), ("qwen3", 12, ["Six times seven is 42."]), ("gemma2", 8, None)]
)
def test_the_syncs_of_a_scored_answer_are_few_whatever_the_depth_and_length(kind, layers, context, tokenizer):
    def count(depth, answer):
        windows = {"layer_types": tiny.ALTERNATING["layer_types"] * (depth // 4)} if kind == "gemma2" else {}
        with Simulation():
            model = placed(tiny.model(kind, num_hidden_layers=depth, **windows), "cuda:0")
            guard = Guard(model, tokenizer, examiner=None)
        syncs = syncs_of(lambda end: guard.score(QUESTION * 3 + end, answer, context=context))
        assert guard.scorer.reader.prefixes.size
        return syncs

    answer = "It is 42, as the text says.\n\n" if context else RESPONSE
    shallow, deep, long = count(4, answer), count(layers, answer), count(4, answer * (15 if context else 4))
    assert len(deep) <= MOST_SYNCS
    assert "equal in PrefixCache.find" in deep
    assert deep == shallow
    assert long == shallow


@pytest.mark.parametrize("layers", [None, 9])
@pytest.mark.parametrize("places", [("cuda:0",), ("cuda:0", "cuda:1")])
def test_reliance_on_passages_comes_to_the_host_with_the_rest(places, layers, tokenizer):
    plan, answer = CapturePlan(layers=layers), "It is 42, as the text says."
    expected = read_beside_passages(Reader(tiny.model(num_hidden_layers=12), tokenizer, Settings()), answer, plan)
    model = placed(tiny.model(num_hidden_layers=12), *places)
    with Simulation() as simulation:
        found = read_beside_passages(Reader(model, tokenizer, Settings()), answer, plan)
    assert simulation.syncs == ["cpu in to_host"] * len(simulation.syncs)
    assert len(simulation.syncs) <= len(places)
    assert_same_reliance(found, expected)


def examined_by_its_reader(tokenizer, depth):
    """Make a scorer whose examiner goes by a probe and doubts everything, since a random model says no Yes or No."""
    with Simulation():
        reader = Reader(placed(tiny.model(num_hidden_layers=depth), "cuda:0"), tokenizer, Settings())
    topics = ("sources", "memory", "claim", "material", "contradiction")
    examiner = LocalExaminer(reader, dict.fromkeys(topics, Depth(depth // 2)))
    scale = Scale(bias=3, token=0, layer=depth // 2, probe=(0,) * reader.card.width)
    scales = dict.fromkeys(topics, scale) | {"claim": scale.model_copy(update={"bias": -3})}  # all parts are claims
    entrance = Entrance(marks=dict.fromkeys(topics, 1), scales=scales)
    return Scorer(reader, examiners=Examiners(lambda _: examiner, lambda _: entrance))


def test_an_examiner_adds_few_syncs_however_many_the_claims(tokenizer):
    def count(depth, claims):
        scorer = examined_by_its_reader(tokenizer, depth)
        answer = " ".join(f"Room {number} has {number + 7} chairs." for number in range(claims))

        def score(start):
            record = {"question": start + "How many chairs?", "response": answer, "context": ["Each room has 5."]}
            (scored,) = scorer.score([Submission(record)])
            assert scored.verdict.examiner_usage.requests > claims
            return scored.verdict

        return syncs_of(score)

    few, many = count(2, 2), count(4, 12)
    assert len(many) <= MOST_SYNCS
    assert many == few


@pytest.mark.parametrize("examined", [False, True])
def test_a_fact_that_the_reader_answers_itself_stays_within_the_limit(examined, tokenizer, monkeypatch):
    """The reader writes its own answer, as long as it may be, and waits once for each token."""
    monkeypatch.setattr("rfs_guardrail.checks.recall.quiz._UNSURE", -torch.inf)
    scorer = examined_by_its_reader(tokenizer, 2)
    if not examined:
        scorer = Scorer(scorer.reader)

    def score(start):
        question = f"Who wrote the {start.strip('. ')} Book of the Dun Cow, and of the Lamb?"
        return scorer.score([Submission((question, "Jane Austen."))])[0].verdict

    assert 10 < len(syncs_of(score)) <= MOST_SYNCS


def test_each_step_of_writing_waits_once_for_the_whole_batch(tokenizer):
    def count(tokens):
        with Simulation() as simulation:
            reader = Reader(placed(tiny.model(), "cuda:0"), tokenizer, Settings())
            sampling = {"temperature": 0.8, "repetition_penalty": 1.2, "seed": 0, "max_new_tokens": tokens}
            written = write(reader, QUESTION, "Why?", width=2, **sampling)
        assert [completion.written for completion in written] == [tokens, tokens]
        return len(simulation.syncs)

    assert count(8) - count(3) == 5


@pytest.mark.parametrize("places", [("cuda:0",), ("mps",)])
@pytest.mark.parametrize("steps", [2, 60])
def test_a_layer_sums_any_number_of_steps_in_one_fused_call(steps, places, reader, tokenizer, monkeypatch):
    record, calls = (QUESTION, "Step one.\n\n" * steps + "It is six times seven, which is 42, as we have seen."), []
    (expected,) = read(reader, record)
    fused = attention.scaled_dot_product_attention

    def counted(queries, keys, values, **options):
        calls.append((keys.shape[-1], values.shape[-1]))
        return fused(queries, keys, values, **options)

    with Simulation():
        there = Reader(placed(tiny.model(), *places), tokenizer, Settings())
        monkeypatch.setattr(attention, "scaled_dot_product_attention", counted)
        (found,) = read(there, record)
    assert len(calls) == 2 * there.card.depth  # one for the layer's output, and one for the sums
    assert all(values % 8 == 0 for _, values in calls)
    assert places != ("mps",) or all(keys == values for keys, values in calls)
    assert_same_evidence(found, expected)


def test_sums_that_would_take_much_memory_are_the_same_in_groups_of_heads(tokenizer, monkeypatch):
    reader = Reader(tiny.model(num_attention_heads=6, num_key_value_heads=3, hidden_size=48), tokenizer, Settings())
    (expected,) = read(reader)
    monkeypatch.setattr("rfs_guardrail.capture.totals.prefers_fused", lambda _: True)
    monkeypatch.setattr("rfs_guardrail.capture.pooling._FUSED_OUTPUT", 6 * len(expected.tokens["id"]) * 16 - 1)
    assert_same_evidence(read(reader)[0], expected)


class LargestWide(TorchDispatchMode):
    """Notes the size of the largest float32 tensor that is made."""

    largest = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if getattr(result, "dtype", None) == torch.float32:
            self.largest = max(self.largest, result.numel())
        return result


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("extra", [{"sinks": torch.arange(4.0) * 9}, {"softcap": 50.0}])
def test_one_query_does_not_widen_the_keys_and_loses_no_precision(extra, dtype):
    random = torch.Generator().manual_seed(0)
    shapes = [(4, 1, 64), (2, 500, 64), (2, 500, 64)]
    parts = [(3 * torch.randn(shape, generator=random)).to(dtype) for shape in shapes]
    rule = Rule(Mask(), 0.11, **extra)
    ((_, _, expected_weights),) = slabs(rule, *(part.float() for part in parts[:2]))
    expected = attend(rule, *(part.float() for part in parts))

    copies = {name: value.clone() if name == "sinks" else value for name, value in extra.items()}
    rule = Rule(Mask(), 0.11, **tagged(copies, CARD))
    with Simulation(), LargestWide() as wide:
        ((_, _, weights),) = slabs(rule, *tagged(parts, CARD)[:2])
        found = attend(rule, *parts)
    assert wide.largest == weights.numel()
    torch.testing.assert_close(weights, expected_weights, atol=1e-4, rtol=0)
    torch.testing.assert_close(found.float(), expected, atol=0.05, rtol=0)


def test_a_cpu_widens_only_the_keys_in_a_layers_window():
    window = Mask(lambda _, __, query, key: (key <= query) & (key > query - 16), reach=16)
    queries, keys = torch.ones(4, 1, 64).bfloat16(), torch.ones(2, 500, 64).bfloat16()
    with LargestWide() as wide:
        attend(Rule(window, 0.1, sinks=torch.zeros(4)), queries, keys, keys)
    assert wide.largest == keys[:, :16].numel()
