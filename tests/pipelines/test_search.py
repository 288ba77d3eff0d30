"""Searches, trials side by side, and the ranking of their results."""

import json
import math
import os
import signal

import pytest

import pipelines
from pipelines import UsageError
from pipelines.sweeps import search, workers
from pipelines.sweeps.grouping import Group, Spread
from pipelines.sweeps.plan import read_plan
from pipelines.sweeps.ranking import ranked
from pipelines.tracking import catalog
from pipelines.tracking.run import Run
from tests.helpers.processes import started, wait_for
from tests.helpers.runs import at_step, stopped_run, tags
from tests.helpers.training import tiny

STEPS = ["data.task=steps", "data.label_column=total", "trainer.max_steps=40", "trainer.eval_every=10"]
SEARCH = {
    "trials": 6,
    "round": 4,
    "search": {"model.lr": {"low": 1e-5, "high": 0.1, "log": True}, "model.hidden": [2, 4]},
}


def write(folder, first, **later):
    preset, *settings = tiny("sequences", folder, *STEPS)
    stage = {"preset": preset} | dict(setting.split("=", 1) for setting in settings)
    stage = {key: value for key, value in stage.items() if key not in first.get("search", ())}
    (folder / "mine.yaml").write_text(json.dumps({"stages": {"tune": stage | first, **later}}))
    return folder / "mine.yaml"


def outcome(result):
    return [(run.name, run.steps, run.weights_sha256) for run in result.runs], result.best["tune"].settings


def test_a_search_picks_the_best_on_validation_data_and_later_stages_take_it(tmp_path):
    final = {"preset": "best:tune", "sweep": {"seed": [1]}, "init": "best:tune"}
    result = pipelines.run_pipeline(write(tmp_path, SEARCH, final=final))
    *trials, last = result.runs
    best = min(trials, key=lambda run: run.metrics["best_val/rmse"])
    assert (result.status, len(trials), result.best["tune"].run_ids) == ("FINISHED", 6, [best.run_id])
    theirs, ours = (catalog.find(run.run_id).record.config for run in (best, last))
    assert (ours["model"], ours["init"], ours["trainer"]["stop_unless"]) == (theirs["model"], best.run_id, None)
    assert [bool(catalog.find(run.run_id).record.config["trainer"]["stop_unless"]) for run in trials] == [False] * 4 + [
        True
    ] * 2

    groups = pipelines.compare(*(run.run_id for run in trials)).groups
    assert (groups[0].run_ids, [group.is_best for group in groups]) == ([best.run_id], [True] + [False] * 5)
    again = pipelines.run_pipeline(tmp_path / "mine.yaml")
    assert (again.run_id, outcome(again), all(run.cached for run in again.runs)) == (
        result.run_id,
        outcome(result),
        True,
    )


@pytest.mark.slow
def test_side_by_side_stopped_and_killed_it_ends_as_in_turn(tmp_path, monkeypatch):
    file = write(tmp_path, SEARCH)
    with monkeypatch.context() as patch:
        patch.setenv("TERCET_HOME", str(tmp_path / "in-turn"))
        expected = outcome(pipelines.run_pipeline(file))
    for number, (finished, status) in {signal.SIGINT: (1, 75), signal.SIGKILL: (4, -9)}.items():
        with started("run", file, "--jobs", 2) as process:
            wait_for(lambda: sum(run.record.status == "FINISHED" for run in Run.all()) >= finished)  # noqa: B023
            os.killpg(process.pid, number)
            assert process.wait(120) == status
        wait_for(lambda: not any(map(catalog.is_alive, Run.all())))
    assert outcome(pipelines.run_pipeline(file, jobs=2)) == expected


def test_a_run_that_falls_behind_stops_and_resumes_and_reproduces_so(tmp_path, monkeypatch):
    layers = tiny("sequences", tmp_path, *STEPS, "trainer.stop_unless=val/rmse <= inf 99 0.001 0.001")
    result = pipelines.train(*layers)
    assert (result.status, result.steps, tags(result.run_id)["tercet.hopeless"]) == ("FINISHED", 30, "true")
    assert pipelines.resume(stopped_run(monkeypatch, layers, 15).id).weights_sha256 == result.weights_sha256
    assert pipelines.resume(result.run_id, "trainer.max_steps=50").steps == 50


def test_the_pace_is_the_median_of_the_best_so_far():
    curves = [[0.1, 0.5, 0.4], [0.2, 0.3], [0.3, 0.7, 0.9], [0.6, 0.6, 0.8], [0.1, math.nan]]
    assert search.pace("val/f1", False, curves) == "val/f1 >= -inf 0.55 0.65"
    assert search.pace("val/f1", False, curves[:3]) is None


def test_optuna_closes_in_and_repeats():
    def trials(seed):
        study = search.Study(search.Search.of({"trials": 48, "search.x.low": 0, "search.x.high": 100}), seed, ["x"])
        while asked := [trial["x"] for trial in study.next_round()]:
            study.tell([abs(x - 80) for x in asked])
            yield from asked

    found = list(trials(0))
    assert found == list(trials(0)) != list(trials(1))
    assert sum(abs(x - 80) for x in found[-16:]) / 16 < 34 / 2  # chance would have 34


@pytest.mark.parametrize(
    ("first", "message"),
    [
        ({"search": {"model.lr": [0.1]}}, "trials: field required"),
        ({"trials": 2}, "`search:` must map"),
        ({"trials": 2, "search": {"model.lr": {"low": 0, "high": 1, "log": True}}}, "above 0"),
        ({"trials": 2, "search": {"model.lr": 3}}, "must be a list of choices"),
        ({"trials": 2, "search": {"model.dropout": {"low": 0, "high": 2}}}, "model.dropout=2"),
        ({"trials": 2, "search": {"model.lr": [0.1]}, "metric": "test/f1"}, "chooses on validation data"),
        ({"preset": "best:other"}, "must name an earlier stage"),
    ],
)
def test_mistakes_are_met_before_any_run(first, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        pipelines.run_pipeline(write(tmp_path, first))
    assert not Run.all()


def test_a_range_of_fractions_is_never_rounded_to_whole_numbers():
    study = search.Study(search.Search.of({"trials": 2, "search.x.low": 0, "search.x.high": 0.1}), 0, ["x"])
    assert all(0 < trial["x"] < 0.1 for trial in study.next_round())


def test_the_best_settings_include_the_run_that_the_winner_started_from(tmp_path):
    file = write(tmp_path, {"sweep": {"model.lr": [0.001, 0.1]}})
    stages = json.loads(file.read_text())["stages"]
    stages["more"] = {key: value for key, value in stages["tune"].items() if key != "sweep"} | {"init": "stage:tune"}
    file.write_text(json.dumps({"stages": stages | {"final": {"preset": "best:more"}}}))
    assert [point.stage for point in read_plan(str(file), []).points] == ["tune", "tune", "more", "more", "final"]


def test_overrides_reach_a_search(tmp_path):
    wanted = read_plan(
        str(write(tmp_path, SEARCH)), ["trials=9", "model.hidden=3", "search.model.lr.high=0.5"]
    ).searches["tune"]
    assert (wanted.trials, wanted.choices, wanted.ranges["model.lr"].high) == (9, {}, 0.5)


def test_a_trial_that_fails_is_passed_over(tmp_path, monkeypatch):
    at_step(monkeypatch, 1, lambda model: 1 / (model.settings.hidden - 2))
    result = pipelines.run_pipeline(write(tmp_path, {"trials": 4, "search": {"model.hidden": [2, 4]}}))
    assert (result.status, result.best["tune"].settings) == ("FAILED", {"model.hidden": 4})


@pytest.mark.parametrize(
    ("jobs", "a_run", "expected"), [(4, 1, ["4", "5", "6", "7"]), (2, 1, ["4,5", "6,7"]), (3, 2, ["4,5", "6,7", "4,5"])]
)
def test_each_job_has_its_own_gpus(jobs, a_run, expected, monkeypatch):
    given = []
    monkeypatch.setattr(workers, "Worker", given.append)
    workers.Workers(jobs, list("4567"), a_run)
    assert [each["CUDA_VISIBLE_DEVICES"] for each in given] == expected


@pytest.mark.parametrize(
    ("spread", "verdict"), [(None, "may be chance"), (0.2, "within the seeds' spread"), (0.01, "by 0.1;")]
)
def test_the_ranking_is_on_validation_data_and_weighs_the_lead(spread, verdict):
    def group(name, validation, test):
        scores = {"val/f1": 0, "best_val/f1": validation, "test/f1": test}
        return Group(name, "bilstm", [name], {}, {key: Spread(value, spread) for key, value in scores.items()}, {})

    lines = ranked([group("a", 0.5, 0.9), group("b", 0.6, 0.1)]).as_table().splitlines()
    assert (lines[1].split()[:2], lines[-1].startswith("* b is best by best_val/f1")) == (["b", "*"], True)
    assert verdict in lines[-1]
