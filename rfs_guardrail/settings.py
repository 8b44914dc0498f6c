"""What can be set. The defaults are the published method."""

from __future__ import annotations

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveInt, ValidationError

from rfs_guardrail.errors import InputError, explain
from rfs_guardrail.trace.formats import ThinkFormat
from rfs_guardrail.trace.segmenter import StepMode
from rfs_guardrail.trace.stopwords import STOP_WORDS

DEFAULT_MODEL = "HuggingFaceTB/SmolLM3-3B"
PROXY_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
MAX_NEW_TOKENS = 4_096
RETRY_TEMPERATURE = 0.7
RETRY_TOP_P = 0.95
RETRY_TOP_K = 50
INSTRUCTION = "Explain briefly, then end with a line 'Answer: ...'."
DType = Literal["auto", "float32", "bfloat16", "float16", "int8"]
ClawsClass = Literal["hallucinated", "creative", "typical"]
EmbeddingPool = Literal["mean", "last", "max"]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class RFSSettings(Frozen):
    """The numbers and operators of the Routing Focus Score. Equation numbers are the RFS-Guard paper's."""

    step_pool: Literal["mean", "max", "sum"] = "mean"
    """How token-to-token attention becomes step-to-step attention (eq. 1)."""
    stop_words: frozenset[str] | None = STOP_WORDS
    """Left out of that pooling, together with punctuation. None keeps every token."""
    heads: PositiveInt | None = None
    """k1, the lowest-entropy heads kept (eq. 2). None means 8, or 16 from about 14B parameters."""
    head_pool: Literal["mean", "max", "sum"] = "mean"
    """How the kept heads are combined (eq. 3)."""
    recency: tuple[NonNegativeFloat, ...] = (0.17, 0.21, 0.33, 0.46, 0.59, 0.68, 0.74, 0.81, 0.87, 0.94)
    """Factors on the attention paid 1, 2, ... steps back."""
    links: PositiveInt = 3
    """k2, the earlier steps that each source links to (eq. 6)."""
    kept: PositiveInt = 5
    """k3, the steps kept in each round of the reason flow (eq. 8)."""
    min_weight: NonNegativeFloat = 0.1
    """A step is kept only if its links weigh more than this (eq. 8)."""
    rounds: NonNegativeInt = 16
    """The most rounds of the reason flow. 0 turns the flow off."""
    flow_weight: NonNegativeFloat = 1.0
    """Alpha, the factor on what the flow adds (eq. 10)."""
    layer: int = 1
    """The entry of `hidden_states` that embeds steps (eq. 11). Negative values count from the end."""
    embedding_pool: EmbeddingPool = "mean"
    """How a step's tokens become its embedding (eq. 11)."""
    semantic_map: Literal["hidden", "embedder", "judge"] = "hidden"
    """What says how alike two steps are: the model's own states, or one of the `Helpers` (eq. 4)."""
    similarity: Annotated[float, Field(ge=-1, le=1)] = 0.9
    """Phi: reasoning steps count when their cosine with the answer step is above it (eq. 5)."""
    trace_pool: Literal["max", "mean"] = "max"
    """How the answer steps' scores become the trace's."""


PUBLISHED = RFSSettings()


class Helpers(Frozen):
    """The further models that some signals need. None is loaded unless such a signal is asked for."""

    nli: str = "facebook/bart-large-mnli"
    embedder: str = "sentence-transformers/all-MiniLM-L6-v2"
    ner: str = "dslim/bert-base-NER"
    judge: str | None = None
    """A model's name, a server's URL, or MODEL@URL. None is the scorer itself."""


class Settings(Frozen):
    """How a `Guard` reads text."""

    steps: StepMode = "paragraphs"
    """Split at blank lines, or into sentences."""
    think_format: ThinkFormat | None = None
    """The markers around reasoning. None detects them."""
    template_arguments: dict[str, Any] = Field(default_factory=dict)
    """Passed to the chat template, for example `{"enable_thinking": False}`."""
    rfs: RFSSettings = PUBLISHED
    signals: tuple[str, ...] = ()
    """Further signals to put in each verdict, by name."""
    helpers: Helpers | None = None
    """None takes those that the profile was fitted with, or else the defaults."""
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    """Flag above this risk, in place of the profile's own threshold."""
    false_alarm_rate: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The share of right answers that may be flagged. None keeps the profile's own."""
    max_tokens: PositiveInt = 32_768
    """The longest prompt and response that is scored. The model's context is a limit too."""
    max_steps: PositiveInt = 2_048
    """The most steps that are scored. Memory grows with their square."""
    batch_tokens: PositiveInt = 4_096
    """The most tokens in one forward pass over several records."""


class Sampling(Frozen):
    """How text is generated. None takes the value from the model's generation config."""

    max_new_tokens: PositiveInt = MAX_NEW_TOKENS
    thinking_budget: PositiveInt | None = None
    """Close the reasoning at the first sentence end after this many tokens."""
    temperature: NonNegativeFloat | None = None
    """0 is greedy."""
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    top_k: NonNegativeInt | None = None
    """0 turns it off."""
    repetition_penalty: Annotated[float, Field(gt=0)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    stop: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    """End the answer before any of these."""


def default_model(has_upstream: bool) -> str:
    """Behind a server, a small model reads, so that no second copy of large weights is needed."""
    return PROXY_MODEL if has_upstream else DEFAULT_MODEL


FrozenT = TypeVar("FrozenT", bound=Frozen)


def validated(kind: type[FrozenT], values: object) -> FrozenT:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise InputError(f"Bad {kind.__name__.lower()} option. {explain(error)}.") from None
