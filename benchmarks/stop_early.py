"""What `stop_early` saves and loses under Block, when a server replays labelled answers at 40 words a second."""

from collections import Counter
from pathlib import Path

from paced_server import PacedServer
from workload import model_of, parser

from rfs_guardrail import Block, BlockedError, Guard, Settings, Upstream
from rfs_guardrail.records.files import read_records
from rfs_guardrail.settings import PROXY_MODEL


def main() -> None:
    arguments = parser(__doc__, PROXY_MODEL)
    arguments.add_argument("files", nargs="+", type=Path, metavar="FILE")
    options, server = arguments.parse_args(), PacedServer()
    model, tokenizer = model_of(options)
    guard = Guard(
        model, tokenizer, upstream=Upstream(server.url, "writer"), examiner=None, settings=Settings(stop_early=True)
    )
    for path in options.files:
        counts = Counter[str]()
        for record in read_records(path):
            asked, label = record.messages or record.question_text, "wrong" if record.wrong else "right"
            server.content = whole = record.response or "\n\n".join(record.steps or ())
            try:
                verdict = guard.generate(asked, context=record.context, policy=Block()).verdict
            except BlockedError as error:
                verdict = error.verdict
            sent = whole[: server.sent]
            counts.update([label, *[f"{label} and flagged"] * (verdict.status == "flagged")])
            counts[f"tokens of {label} answers"] += len(tokenizer.encode(whole))
            if "given up" in (verdict.reason or ""):
                passes = guard.score(asked, whole, context=record.context, model="writer").status == "passed"
                counts.update([f"{label} and given up", *[f"{label}, given up, and would have passed"] * passes])
                counts[f"tokens of {label} answers saved"] += len(tokenizer.encode(whole)) - len(tokenizer.encode(sent))
        print(f"{path.name}: " + "; ".join(f"{name} {count}" for name, count in sorted(counts.items())), flush=True)


if __name__ == "__main__":
    main()
