"""What can be set. The defaults are the published method."""

from numbers import Real
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    StringConstraints,
    ValidationError,
    model_validator,
)

from rfs_guardrail.errors import InputError, explain

DEFAULT_MODEL = "HuggingFaceTB/SmolLM3-3B"
PROXY_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
MAX_NEW_TOKENS = 4_096
RETRY_TEMPERATURE = 0.7
LONGEST_DEADLINE = 86_400
INSTRUCTION = "Explain briefly, then end with a line 'Answer: ...'."
DType = Literal["auto", "float32", "bfloat16", "float16", "packed", "int8"]
Kind = Literal["grounded", "recall", "reasoning", "tool_call", "no_claims", "open_ended"]
Threshold = Annotated[float, Field(ge=0, le=1)]
ClawsClass = Literal["hallucinated", "creative", "typical"]
EmbeddingPool = Literal["mean", "last", "max"]
StepMode = Literal["paragraphs", "sentences"]
Marker = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
PromptTail = Literal["open", "closed", "neither"]
HARMONY_TURN = "<|start|>assistant"
# Function words. Numbers and negations carry the content of a step, so they are not here.
STOP_WORDS = frozenset(
    """
    a about after again all also am an and any are as at be because been before being both but by can could did do does
    doing each for from had has have having he her here hers him his how i if in into is it its just let me my now of
    off okay on once only or other our out over own she should so some such than that the their them then there these
    they this those through to too up us very was we were what when where which while who whom why will with would you
    your 's 't 'm 're 've 'll 'd
    """.split()  # noqa: SIM905
)


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class ThinkFormat(BaseModel):
    """For example `ThinkFormat(open="<reason>", close="</reason>")`."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    open: Marker
    close: Marker
    answer: Marker | None = None
    """Starts the answer, in formats that mark it."""
    ignore: tuple[Marker, ...] = ()
    """Other markers that belong to no step, such as the end of a turn."""
    tool_calls: tuple[Marker, ...] = ("<tool_call>",)
    """What a tool call starts with, at the start of a line of the answer."""

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if self.open == self.close:
            raise ValueError("the opening and closing markers must differ")
        return self

    def tail_of(self, prompt: str) -> PromptTail:
        """Where the prompt leaves the model. Only its end counts: system prompts often mention both markers."""
        tail = prompt.rstrip()
        if tail.endswith(self.open):
            return "open"
        return "closed" if tail.endswith((self.close, self.answer or self.close)) else "neither"

    @property
    def opening(self) -> str:
        """The opening marker as a model writes it."""
        return self.open if self.answer else f"{self.open}\n"

    @property
    def closing(self) -> str:
        """All that a model writes between reasoning and answer. After a bare marker, it may start a new turn."""
        if self.answer:
            return self.close + (HARMONY_TURN if HARMONY_TURN in self.ignore else "") + self.answer
        return f"\n{self.close}\n\n"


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
    threshold: Threshold | None = None
    """Flag above this risk, in place of the profile's own threshold."""
    thresholds: dict[Kind, Threshold] = Field(default_factory=dict)
    """For some kinds of answer, a threshold in place of that one."""
    false_alarm_rate: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The share of right answers that may be flagged. None keeps the profile's own."""
    deadline: Annotated[float, Field(gt=0, le=LONGEST_DEADLINE)] | None = None
    """The most seconds to wait for one answer's verdict. Past that, the answer is `unscored`."""
    check_open_ended: bool = False
    """Score fiction and code as if they stated facts. Otherwise they are `unscored`."""
    check_tool_calls: bool = True
    """Check each call's tool, schema and values. Otherwise calls are `unscored`, and go through the policies."""
    extra_samples: Annotated[int, Field(ge=0, le=16)] = 0
    """If an answer's risk is undecided, draw this many more and count how many agree with it."""
    max_tokens: PositiveInt = 32_768
    """The longest prompt and response that is scored. The model's context is a limit too."""
    max_steps: PositiveInt = 2_048
    """The most steps that are scored. Memory grows with their square."""
    batch_tokens: PositiveInt = 4_096
    """The most tokens in one forward pass over several records."""
    cache_mb: NonNegativeInt = 1_024
    """The MiB for the keys and values of recent prompts. Replies that are read as they stream get as much again."""
    stop_early: bool = False
    """Give up an attempt once it is all but sure to be flagged, if the policy would not deliver it."""

    @model_validator(mode="after")
    def _can_stop_early(self) -> Self:
        if self.stop_early and not self.cache_mb:
            raise ValueError("stop_early needs room to read along, so give a cache_mb above 0")
        return self


class Sampling(Frozen):
    """How text is generated. None takes the value from the model's generation config."""

    max_new_tokens: PositiveInt = MAX_NEW_TOKENS
    """A server gets a limit only if one is given."""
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


def as_threshold(value: object) -> float | None:
    """Check the threshold of one call."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InputError(f"The threshold is {value!r:.40}. Give a number from 0 to 1.")
    return float(value)


def as_pairs(given: list[str] | None, option: str) -> dict[str, str]:
    """Read an option whose values have the form KEY=NAME."""
    pairs = {}
    for pair in given or ():
        key, equals, name = pair.partition("=")
        if not (key and equals):
            raise InputError(f"{option} takes KEY=NAME, not {pair!r}.")
        pairs[key] = name
    return pairs


FrozenT = TypeVar("FrozenT", bound=Frozen)


def validated(kind: type[FrozenT], values: object) -> FrozenT:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise InputError(f"Bad {kind.__name__.lower().removesuffix('options')} option. {explain(error)}.") from None
