"""The example with a plain LangGraph graph, with a server as its examiner."""

import runpy
import sys
from pathlib import Path

from servers import ChatServer, doubting

EXAMPLE = Path(__file__).parents[3] / "examples" / "langgraph_agent.py"


def test_the_false_report_is_stopped_and_the_honest_one_is_delivered(model_folder, monkeypatch, capsys):
    with ChatServer(examiner=doubting("have cancelled")) as server:
        monkeypatch.setattr(sys, "argv", [str(EXAMPLE), str(model_folder), f"writer@{server.url}/v1"])
        runpy.run_path(str(EXAMPLE), run_name="__main__")
        server.shutdown()
    _, false, honest = capsys.readouterr().out.split("The model will report")
    assert "The tool failed" in false
    assert "Stopped: flagged" in false
    assert "Delivered: passed" in honest
    assert any("503" in one.text for one in server.asked if "have cancelled" in one.statement)
