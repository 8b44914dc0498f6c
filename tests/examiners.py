"""An examiner whose answers a test decides. It passes the entrance test, unless it is told to guess."""

import itertools

from rfs_guardrail.checks.examining.entrance import exercises
from rfs_guardrail.checks.examining.examiner import ExaminerReply

YES, NO = -6.0, 6.0
_numbers = itertools.count()


def statement_in(question):
    return question.text.rpartition('Statement: "')[2].rpartition('"\n')[0]


class ScriptedExaminer:
    """Doubts the statements that hold one of the `wrong` texts. `topics` has a function for any other way to answer.

    A function gives log-odds of No, None for neither Yes nor No, or a whole ExaminerReply.
    """

    name = "scripted"

    def __init__(self, *wrong, guesses_at=(), **topics):
        self.identity = f"scripted {next(_numbers)} {id(self)}"
        self.asked, self.expected, self.tested = [], [], 0
        self.known = {question: is_yes for pairs in exercises().values() for question, is_yes in pairs}
        self.guesses_at = guesses_at

        def doubt(question):
            return NO if any(text in statement_in(question) for text in (*wrong, "violet walrus")) else YES

        def doubt_the_step(question):
            return NO if any(text in question.text.rpartition("Step: ")[2] for text in wrong) else YES

        self.topics = {
            "sources": doubt,
            "memory": doubt,
            "report": doubt,
            "field": doubt,
            "call": doubt,
            "claim": lambda question: NO if statement_in(question).endswith(("!", "?", ":")) else YES,
            "material": lambda _: NO,
            "contradiction": lambda _: NO,
            "step": doubt_the_step,
            "afresh": lambda _: ExaminerReply(),
        } | topics

    def on(self, topic):
        return [question for question in self.asked if question.topic.name == topic]

    def expect(self, questions):
        self.expected += questions

    def ask(self, questions):
        return [self._reply(question) for question in questions]

    def _reply(self, question):
        if question in self.known:
            self.tested += 1
            return ExaminerReply(YES if self.known[question] or question.topic.name in self.guesses_at else NO)
        self.asked.append(question)
        answer = self.topics[question.topic.name](question)
        return (
            answer
            if isinstance(answer, ExaminerReply)
            else ExaminerReply(answer, prompt_tokens=10, completion_tokens=1)
        )


def doubting_the_second_claim():
    """For a real writer, whose words are not known beforehand. `seen` lists the statements."""
    seen = []

    def doubt(question):
        statement = statement_in(question)
        if statement not in seen:
            seen.append(statement)
        return NO if seen.index(statement) == 1 else YES

    examiner = ScriptedExaminer(memory=doubt)
    examiner.seen = seen
    return examiner
