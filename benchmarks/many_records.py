"""Peak memory of `rfs-guard score` for files of several lengths."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import workload


def main() -> None:
    parser = workload.parser(__doc__, workload.RANDOM_NARROW)
    parser.add_argument("--records", type=int, nargs="+", default=[1_000, 10_000])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model, file = workload.name_of(options, folder), Path(folder) / "records.json"
        for count in options.records:
            rows = (
                {"id": n, "question": f"so w{n}", "response": "<think>so we check</think> the sum"}
                for n in range(count)
            )
            file.write_text(json.dumps(list(rows)))
            command = [sys.executable, "-m", "rfs_guardrail.adapters.cli", "score", file, "--json", "--model", model]
            _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
            print(f"{count} records: exit status {status}, peak {usage.ru_maxrss * 1024 / 1e6:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
