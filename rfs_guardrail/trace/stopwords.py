"""Stop tokens, which step-to-step attention leaves out."""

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
_OPERATORS = frozenset("=+-*/<>%$^")


def is_stop_token(text: str, stop_words: frozenset[str]) -> bool:
    word = text.strip().lower()
    return word in stop_words or not any(char.isalnum() or char in _OPERATORS for char in word)
