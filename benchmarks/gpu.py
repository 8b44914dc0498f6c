"""Times writing, re-scoring and examining on a CUDA card, and then runs the CUDA tests.

The model has random weights of Qwen3-8B's shape, so nothing is downloaded. It is sized for a card with 80 GB.
It needs pytest and the library's dependencies, but the library itself need not be installed.
The exit status is 0 if everything ran and the tests passed, whether or not the aims were met.
"""

import argparse
import os
import sys
import threading
import time
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).resolve().parents[1]
TEST_FILES = ("tests/capture/test_on_devices.py", "tests/capture/test_tap.py")
SHARE_FOR_TIMINGS = 0.7
PAST_DEADLINE = 124


def give_up(seconds: float) -> None:
    print(f"\nStopped at the deadline of {seconds:g} s. Give a later --deadline.", file=sys.__stderr__, flush=True)
    os._exit(PAST_DEADLINE)  # the main thread may be stuck in a kernel


def tests_pass(selection: str) -> bool:
    """Run tests without conftest.py, which needs the servers and the browser of the whole suite."""
    import pytest
    import tiny

    fixtures = ModuleType("tiny_fixtures")
    fixtures.tokenizer = pytest.fixture(lambda: tiny.tokenizer(), name="tokenizer")
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    options = ["-c", os.devnull, "--rootdir", str(ROOT), "--noconftest", "-p", "no:cacheprovider", "--capture=sys"]
    files = [str(ROOT / file) for file in TEST_FILES]
    return pytest.main([*options, "-q", "--tb=short", "-k", selection, *files], plugins=[fixtures]) == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="try this command out on the CPU, with a tiny model")
    parser.add_argument("--deadline", type=float, default=460, metavar="SECONDS")
    parser.add_argument("--tokens", type=int, nargs="+", help="the lengths to time; by default 1000 8000 32000")
    options = parser.parse_args()
    timings_end = time.monotonic() + SHARE_FOR_TIMINGS * options.deadline
    watchdog = threading.Timer(options.deadline, give_up, [options.deadline])
    watchdog.daemon = True
    watchdog.start()

    os.environ["HF_HUB_OFFLINE"] = "1"
    sys.path[1:1] = [str(ROOT), str(ROOT / "tests")]
    try:
        import torch

        if not (options.tiny or torch.cuda.is_available()):
            sys.exit(f"torch {torch.__version__} finds no CUDA card. Run this on a machine with one, or give --tiny.")
        import gpu_timings
        import pytest  # noqa: F401
    except ModuleNotFoundError as error:
        sys.exit(f"The module {error.name} is missing. Run: pip install pytest {ROOT}")

    all_timed = gpu_timings.run(gpu_timings.TINY if options.tiny else gpu_timings.FULL, options.tokens, timings_end)
    passed = tests_pass("cpu and sixteen_bits and qwen3" if options.tiny else "cuda")
    sys.exit(0 if all_timed and passed else 1)


if __name__ == "__main__":
    main()
