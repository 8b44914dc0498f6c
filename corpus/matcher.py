"""Measures the answer matcher against people's labels, on EVOUNA's test questions: `python corpus/matcher.py DATA`."""

import sys
from pathlib import Path

from rfs_guardrail.records.files import read_records
from rfs_guardrail.research.fitting.split import is_test
from rfs_guardrail.research.labelling.labels import by_gold


def main(data: Path) -> None:
    records = [record for record in read_records(data / "recall" / "evouna.jsonl") if is_test(record.question_key)]
    for correct, error in ((True, "Right answers marked wrong"), (False, "Wrong answers marked right")):
        labels = [by_gold(record) for record in records if record.correct is correct]
        errors = labels.count(not correct)
        print(f"{error}: {errors} of {len(labels)} ({errors / len(labels):.1%}); {labels.count(None)} unlabelled")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
