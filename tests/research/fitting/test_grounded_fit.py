"""Made answers, `calibrate --scenes`, and the span measures of `eval`."""

import json

import pytest
from helpers import write_lines

from rfs_guardrail import Guard, Profile, ProfileError
from rfs_guardrail.research.fitting import grounding, metrics, pairs
from rfs_guardrail.scoring.profile import shipped

PASSAGE = "Goods can be sent back within 14 days of delivery."


def test_every_scene_gives_sound_answers_and_wrong_twins():
    for scene in pairs.scenes():
        records = list(pairs.made_answers(scene))
        sound = {(record.question_text, record.response) for record in records if record.correct}
        assert 0 < len(sound) < len(records)
        for record in records:
            shown = "".join(message["content"] for message in record.messages)
            assert all(passage in shown for passage in record.context)
            assert "{" not in record.response
            assert bool(record.wrong_spans) == ((record.question_text, record.response) not in sound), record.id
            assert all(record.response[start:end].strip() for start, end in record.wrong_spans)


def test_a_scenes_versions_differ_and_repeat():
    first, again, other = (list(pairs.made_answers(pairs.scenes()[0], version)) for version in (0, 0, 1))
    assert first == again
    assert first[0].context != other[0].context


def test_calibrate_fits_a_detector_by_reading_alone(cli, model_folder, tmp_path, monkeypatch):
    held = [scene for scene in pairs.scenes() if grounding.is_held_out(scene.id)]
    few = [*held[:2], *[scene for scene in pairs.scenes() if scene not in held][:6]]
    monkeypatch.setattr(pairs, "scenes", lambda: few)
    monkeypatch.setattr(grounding, "_FEWEST_STEPS", 10)
    out = tmp_path / "mine.profile.json"
    code, printed, _ = cli("calibrate", "--scenes", 40, "--model", model_folder, "-o", out)
    assert (code, "8 scenes" in printed) == (0, True)

    fitted, plain = Guard(model_folder, profile=out), Guard(model_folder)
    ours, theirs = (g.score("How long?", "You have 30 days.", context=PASSAGE) for g in (fitted, plain))
    assert (ours.profile, theirs.profile, ours.calibrated) == ("mine", "grounded-portable", False)
    assert ours.risk != theirs.risk
    assert fitted.score("Who wrote Emma?", "Jane Austen.") == plain.score("Who wrote Emma?", "Jane Austen.")

    alone = fitted.score_batch([{"question": "How long?", "response": "You have 30 days.", "context": PASSAGE}])[0]
    reasoned = fitted.score("How long?", "You have 30 days.", context=PASSAGE, reasoning="Let me see. 30 days.")
    assert reasoned.risk == pytest.approx(alone.risk, abs=0.01)

    data = json.loads(out.read_text())
    data["grounding"]["model"]["name"] = "another/model"
    out.write_text(json.dumps(data))
    with pytest.raises(ProfileError, match="fitted for another/model"):
        Guard(model_folder, profile=out)
    data["grounding"]["weights"] = data["grounding"]["weights"][:400]
    out.write_text(json.dumps(data))
    with pytest.raises(ProfileError, match="damaged"):
        Profile.load(out)


def test_a_rag_log_gets_a_detector_for_its_model_with_no_flag(cli, model_folder, tmp_path, monkeypatch):
    held = [scene for scene in pairs.scenes() if grounding.is_held_out(scene.id)]
    few = [held[0], next(scene for scene in pairs.scenes() if scene not in held)]
    monkeypatch.setattr(pairs, "scenes", lambda: few)
    monkeypatch.setattr(grounding, "_FEWEST_STEPS", 10)
    monkeypatch.setattr(metrics, "RESAMPLES", 20)
    rows = [
        {"question": f"How long for shop {n}?", "context": f"It takes {n + 50} days.", "response": f"{n + 50} days."}
        for n in range(30)
    ]
    log, out = write_lines(tmp_path / "log.jsonl", rows), tmp_path / "mine.json"
    code, printed, _ = cli("calibrate", log, "--model", model_folder, "--examiner", "none", "-o", out)
    profile = Profile.load(out)
    assert code == 0
    assert "grounded-portable" in printed
    assert "their twins" in profile.grounding.description
    assert 0 < profile.data.questions < len(rows)  # the detector was fitted on the others
    verdict = Guard(model_folder, profile=out, examiner=None).score_batch(rows[:1])[0]
    assert verdict.threshold == profile.threshold(kind="grounded")


def test_calibrate_does_not_overwrite_another_models_profile(cli, model_folder, tmp_path):
    out = tmp_path / "other.json"
    shipped()["smollm3-3b"].save(out)
    code, _, error = cli("calibrate", "--scenes", 40, "--model", model_folder, "-o", out)
    assert (code, "--out" in error) == (2, True)
    assert Profile.load(out) == shipped()["smollm3-3b"]


def test_eval_counts_doubted_characters(cli, guard, model_folder, tmp_path):
    answers = {
        "You have 90 days.": [[9, 16]],
        "Within 14 days of delivery.": [],
        "Ask Zed for a free bicycle.": [[0, 8]],
    }
    rows = [
        {"question": f"How long {n}?", "context": PASSAGE, "response": text, "correct": not spans, "wrong_spans": spans}
        for n, (text, spans) in enumerate(answers.items())
    ]
    report = json.loads(cli("eval", write_lines(tmp_path / "a.jsonl", rows), "--model", model_folder, "--json")[1])
    doubted = {
        (n, at) for n, v in enumerate(guard.score_batch(rows)) for span in v.spans for at in range(span.start, span.end)
    }
    wrong = {(n, at) for n, row in enumerate(rows) for span in row["wrong_spans"] for at in range(*span)}
    hits, found = len(doubted & wrong), report["overall"]["decisions"]
    assert hits
    expected = [hits / len(doubted), hits / len(wrong), 2 * hits / (len(doubted) + len(wrong))]
    assert [found[f"span_{name}"]["value"] for name in ("precision", "recall", "f1")] == pytest.approx(
        expected, abs=1e-4
    )
    assert report["overall"]["ranking"]["overlap"]["auroc"]["value"] == 1
