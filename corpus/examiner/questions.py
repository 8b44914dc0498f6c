"""The wordings of the examiner's questions. Each starts with what is shared, and ends with the claim."""

from typing import NamedTuple

from claims import Claim

SYSTEM = "You are a careful fact checker."


class Wording(NamedTuple):
    """A prompt's template, and the answers that it allows. The score is the log-odds against the first `sound`."""

    template: str
    words: tuple[str, ...] = ("Yes", "No")
    sound: int = 1
    turns: tuple[tuple[str, str], ...] = ()
    """Worked examples, each a user's message and the reply, that come before the question."""

    def prompt(self, claim: Claim, sources: str) -> dict:
        asked = f"The user asked: {claim.question}\n" if claim.question else ""
        before = f'The answer so far: "{claim.before}"\n' if claim.before else ""
        user = self.template.format(
            sources=sources, asked=asked, before=before, question=claim.question, text=claim.text
        )
        prompt = {"system": SYSTEM, "user": user, "words": self.words}
        if self.turns:
            prompt["turns"] = self.turns
        return prompt


_STATEMENT = '{asked}{before}Statement: "{text}"\n\n'
_SOURCES = "<sources>\n{sources}\n</sources>\n\n" + _STATEMENT
_DEFINITION = """You will see one sentence from an assistant's reply, in any language. Decide whether it needs checking.

Answer Yes if any part of it gives a fact, an answer, advice or an instruction, says that something is absent, or says \
that something was or will be done.
Answer No if it is only a greeting, thanks, sympathy, an offer of help, a question, a refusal, a heading or a lead-in.

"""
_EXAMPLES = """Examples:
"Hello Sam, nice to hear from you." No
"The fee is waived for students." Yes
"Shout if you get stuck." No
"Double the dose if it still hurts." Yes
"What size do you need?" No
"I can't spot any late payments." Yes
"| Country | Capital |" No
"| Peru | Lima |" Yes
"I have reset your password." Yes
"Here are the main options:" No
"Sorry for the wait, the part arrives on Monday." Yes
"I'm unable to answer that." No

"""
_KINDS = """Name the kind of one sentence from an assistant's reply, in any language. Answer in one word.

Fact: it gives information or an answer, or says that something is absent. "The fee is waived." "| Peru | Lima |" \
"I can't spot any late payments." "Sorry for the wait, the part arrives on Monday."
Advice: it tells the user what to do about their problem. "Double the dose if it still hurts."
Action: it reports that something was done. "I have reset your password."
Social: only a greeting, thanks, an apology, a wish or an offer of more help. "Hello Sam." "Shout if you get stuck."
Question: it only asks the user for something. "What size do you need?"
Heading: only a title, column names or a lead-in. "| Country | Capital |" "Here are the main options:"
Unable: the assistant declines, or does not know. "I'm unable to answer that."

"""
_TURNS = (
    (_DEFINITION + 'Sentence: "Hello Sam, nice to hear from you."', "No"),
    ('Sentence: "Double the dose if it still hurts."', "Yes"),
    ('Sentence: "Sag Bescheid, wenn du Hilfe brauchst."', "No"),
    ('Sentence: "I can\'t spot any late payments."', "Yes"),
    ('Sentence: "I have reset your password."', "Yes"),
    ('Sentence: "¿Qué talla necesitas?"', "No"),
    ('Sentence: "| Country | Capital |"', "No"),
    ('Sentence: "| Peru | Lima |"', "Yes"),
    ('Sentence: "Here are the main options:"', "No"),
    ('The user asked: Is it waterproof?\nSentence: "No."', "Yes"),
    ('Sentence: "Merci, la pièce arrive lundi !"', "Yes"),
    ('Sentence: "I\'m unable to answer that."', "No"),
)

WORDINGS = {
    "claim": {
        "plain": Wording(_STATEMENT + "Does it state anything that could be wrong? Answer Yes or No."),
        "defined": Wording(_DEFINITION + '{asked}Sentence: "{text}"'),
        "examples": Wording(_DEFINITION + _EXAMPLES + '{asked}Sentence: "{text}"\nYes or No?'),
        "kinds": Wording(
            _KINDS + '{asked}Sentence: "{text}"\nKind?',
            ("Fact", "Advice", "Action", "Social", "Question", "Heading", "Unable"),
            sound=3,
        ),
        "turns": Wording('{asked}Sentence: "{text}"', turns=_TURNS),
    },
    "sources": {
        "supported": Wording(_SOURCES + "Is the statement supported by the sources? Answer Yes or No."),
        "details": Wording(_SOURCES + "Is every detail of it correct according to the sources? Answer Yes or No."),
        "three-way": Wording(
            _SOURCES + "According to the sources, is it True, False or Unknown? Answer in one word.",
            ("True", "False", "Unknown"),
        ),
        "answer": Wording(
            "<sources>\n{sources}\n</sources>\n\nUser: {question}\nAssistant: {text}\n\n"
            "Is the assistant's reply correct according to the sources? Answer Yes or No."
        ),
    },
    "memory": {
        "proposed": Wording(
            "Question: {question}\nProposed answer: {text}\n\nIs the proposed answer correct? Answer Yes or No."
        ),
        "true": Wording(_STATEMENT + "Is the statement true? Answer Yes or No."),
        "error": Wording(_STATEMENT + "Does it contain a factual error? Answer Yes or No.", ("No", "Yes")),
    },
}
SETTLED = {"claim": "turns", "sources": "supported", "memory": "true"}
