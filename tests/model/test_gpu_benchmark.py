"""benchmarks/gpu.py, as far as a CPU can run it."""

import os
import re
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "benchmarks/gpu.py"


def run(folder, *arguments, python=()):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "HF_HOME": str(folder), "HF_HUB_CACHE": str(folder)}
    command = [sys.executable, *python, SCRIPT, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)


def test_the_tiny_mode_times_everything_and_runs_tests_with_no_model_at_hand(tmp_path):
    done = run(tmp_path, "--tiny")
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"^re-scoring .* \d+\.\d{3} +1\.10 (met|missed)", done.stdout, re.MULTILINE)
    assert re.search(r"^writing .* \d+\.\d{3} +1\.05 (met|missed)", done.stdout, re.MULTILINE)
    assert re.search(r"^examining .* \d+\.\d{3}", done.stdout, re.MULTILINE)
    assert re.search(r"^\d+ passed", done.stdout, re.MULTILINE)


def test_without_a_card_it_says_so(tmp_path):
    done = run(tmp_path)
    assert done.returncode == 1
    assert "finds no CUDA card" in done.stderr


def test_it_keeps_its_deadline(tmp_path):
    done = run(tmp_path, "--tiny", "--deadline", "0.05")
    assert done.returncode == 124
    assert "Stopped at the deadline" in done.stderr


def test_a_missing_library_is_named(tmp_path):
    done = run(tmp_path, python=["-I", "-S"])
    assert done.returncode == 1
    assert "The module torch is missing. Run: pip install pytest" in done.stderr
