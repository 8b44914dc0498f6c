"""A full verdict beside a plain forward pass, `output_attentions=True` and lm-polygraph, each in a process of its own.

lm-polygraph takes part if --polygraph names the Python of an environment that has it.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import workload
from transformers import AutoConfig, AutoTokenizer

HERE = Path(__file__).parent
COPIES_OF_ATTENTION = {"attentions": 1.2, "polygraph": 3.2}


def main() -> None:
    parser = workload.parser(__doc__)
    parser.add_argument("--tokens", type=int, nargs="+", default=[500, 2_000, 8_000])
    parser.add_argument("--polygraph", metavar="PYTHON")
    parser.add_argument("--rounds", type=int, default=2, help="the fastest counts")
    options = parser.parse_args()
    tokenizer, config = AutoTokenizer.from_pretrained(options.model), AutoConfig.from_pretrained(options.model)
    traces = [workload.trace_of(tokenizer, tokens, max(tokens // 40, 3)) for tokens in sorted(options.tokens)]
    methods = dict.fromkeys(["plain", "verdict", "attentions"], sys.executable)
    methods |= {"polygraph": options.polygraph} if options.polygraph else {}
    for method, python in methods.items():
        fitting = []
        for record, ids in traces:
            need = COPIES_OF_ATTENTION.get(method, 0) * 4 * config.num_hidden_layers * config.num_attention_heads
            if need * len(ids) ** 2 < 0.85 * psutil.virtual_memory().available:
                fitting.append({"record": record, "ids": ids})
            else:
                print(f"{method}, {len(ids)} tokens: not run, since it needs about {need * len(ids) ** 2 / 1e9:.0f} GB")
        with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            json.dump(fitting, file)
            file.flush()
            subprocess.run(
                [python, HERE / "peer.py", method, options.model, file.name, str(options.rounds)], check=True
            )


if __name__ == "__main__":
    main()
