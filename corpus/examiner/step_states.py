"""Has SmolLM3-3B examine the labelled steps of ProcessBench GSM8K: `python corpus/examiner/step_states.py DATA WORK`.

Each solution's replies are kept in WORK, so it can be stopped. At the end they go into step-states.npz.
"""

import sys
from pathlib import Path

import numpy as np
import states

from rfs_guardrail import Guard
from rfs_guardrail.checks.examining.local import Depth, LocalExaminer
from rfs_guardrail.checks.examining.step_questions import STEP, last_step_is_right
from rfs_guardrail.records.files import read_records
from rfs_guardrail.records.record import Record

FILE = Path(__file__).with_name("step-states.npz")
LAYER = 22
TOKEN_EVERY = 6  # solutions; the others stop at the probe's layer


def ask(examiner: LocalExaminer, record: Record, path: Path, *, token: bool) -> None:
    examiner.depths = {STEP.name: Depth(LAYER, token)}
    labelled = len(record.steps) if record.first_error < 0 else record.first_error + 1
    replies = [examiner.ask([last_step_is_right(record.question, record.steps[: n + 1])])[0] for n in range(labelled)]
    tokens = [np.nan if reply.log_odds is None else reply.log_odds for reply in replies]
    np.savez(path, token=tokens, state=[reply.state for reply in replies])


def main(data: Path, work: Path) -> None:
    examiner, rows = None, []
    for number, record in enumerate(read_records(data / "steps" / "processbench_gsm8k.jsonl")):
        path = work / f"{record.id}.npz"
        if not path.exists():
            examiner = examiner or LocalExaminer(Guard(dtype="int8", examiner=None).scorer.reader)
            ask(examiner, record, path, token=number % TOKEN_EVERY == 0)
        with np.load(path) as replies:
            for step, (token, state) in enumerate(zip(replies["token"], replies["state"], strict=True)):
                rows.append({"row": record.id, "step": step, "token": token, "state": state})
    states.save(rows, FILE)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
