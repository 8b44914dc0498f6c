"""The config, the systemd unit and the alerts of docs/operating.md, each checked by the program that reads it."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from prometheus_client import generate_latest
from rfs_guardrail.adapters.server.telemetry import Telemetry

from rfs_guardrail import Verdict
from rfs_guardrail.config import Config

PAGE = (Path(__file__).parent.parent / "docs/operating.md").read_text("utf-8")
BLOCKS = dict(re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))
# Each alert, with the series that set it off. All other series are those of a healthy server.
TROUBLES = {
    "GuardDown": {'up{job="rfs-guard"}': "0x200"},
    "GuardRequestsFail": {'rfs_guard_requests_total{route="/api/chat",status="502"}': "0+2x200"},
    "GuardScoringFails": {'rfs_guard_verdicts_total{status="unscored",cause="deadline"}': "0+2x200"},
    "GuardExaminerFails": {"rfs_guard_examiner_failures_total": "0+2x200"},
    "GuardLacksEvidence": {'rfs_guard_missing_evidence_total{kind="logprob_gaps"}': "0+2x200"},
    "GuardLogHasGaps": {"rfs_guard_shadow_dropped": "0+1x200"},
    "GuardFlagsMore": {'rfs_guard_verdicts_total{status="flagged"}': "0+9x200"},
}
HEALTHY = {
    'up{job="rfs-guard"}': "1x200",
    'rfs_guard_requests_total{route="/api/chat",status="200"}': "0+10x200",
    'rfs_guard_verdicts_total{status="passed"}': "0+9x200",
    'rfs_guard_verdicts_total{status="flagged"}': "0+1x200",
    "rfs_guard_examiner_failures_total": "0x200",
    'rfs_guard_missing_evidence_total{kind="logprob_gaps"}': "0x200",
    "rfs_guard_shadow_dropped": "3x200",
}


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def test_the_config_loads(tmp_path):
    (tmp_path / "guard.toml").write_text(BLOCKS["toml"])
    assert Config.load(tmp_path / "guard.toml").settings().thresholds == {"grounded": 0.4}


@needs("systemd-analyze")
def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    unit = tmp_path / "rfs-guard.service"
    unit.write_text(BLOCKS["ini"].replace("/opt/rfs-guard/bin/rfs-guard", shutil.which("true")))  # it must exist
    checked = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr
    assert unit.name not in checked.stderr  # an unknown key is only a warning


def test_the_alerts_name_metrics_that_the_server_has():
    telemetry = Telemetry()
    telemetry.count_request("/api/chat", 200, 0)
    telemetry.count_verdict(Verdict(status="passed"))
    served = set(re.findall(r"^rfs_guard_\w+", generate_latest(telemetry.registry).decode(), re.MULTILINE))
    assert set(re.findall(r"rfs_guard_\w+", BLOCKS["yaml"])) <= served


@needs("promtool")
def test_each_trouble_sets_off_its_alert_and_no_other(tmp_path):
    def case(series, firing):
        samples = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
        query = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "90m"}
        inputs = [{"series": name, "values": values} for name, values in series.items()]
        return {"interval": "1m", "input_series": inputs, "promql_expr_test": [query | {"exp_samples": samples}]}

    assert re.findall(r"alert: (\w+)", BLOCKS["yaml"]) == list(TROUBLES)
    cases = [case(HEALTHY, []), *(case(HEALTHY | series, [name]) for name, series in TROUBLES.items())]
    (tmp_path / "alerts.yml").write_text(BLOCKS["yaml"])
    (tmp_path / "cases.yml").write_text(json.dumps({"rule_files": ["alerts.yml"], "tests": cases}))
    for command in (["check", "rules", "alerts.yml"], ["test", "rules", "cases.yml"]):
        checked = subprocess.run(["promtool", *command], cwd=tmp_path, capture_output=True, text=True)
        assert checked.returncode == 0, checked.stdout + checked.stderr
