"""Delivery never sticks, and a server's refusal is called what it is."""

import json
import sqlite3
from contextlib import closing

import pytest

import pipelines
from pipelines import UsageError
from pipelines.tracking import catalog, database, showcase
from pipelines.tracking.store import Store
from tests.helpers.runs import contents, curves, tags
from tests.helpers.servers import web_server
from tests.helpers.training import tiny


def test_refused_files_hold_up_no_metric_no_status_and_no_later_run(tmp_path, capsys):
    (blocked := tmp_path / "blocked").touch()  # no folder can be made below a file
    Store.current().client.create_experiment("tercet", (blocked / "artifacts").as_uri())
    layers = tiny("gan", tmp_path, "trainer.log_every=1", "trainer.max_steps=250")
    first, later = (pipelines.train(*layers, f"experiment={name}").run_id for name in ("tercet", "other"))
    assert [each["status"] for each in pipelines.runs()] == ["FINISHED"] * 2
    assert len(curves(first)["train/d_loss"]) == len(curves(later)["train/d_loss"]) == 250
    assert "Not a directory" in tags(first)["tercet.undelivered"]
    assert f"has the metrics of run {first}, but refuses" in capsys.readouterr().err

    blocked.unlink()
    pipelines.runs()
    delivered = contents(blocked / "artifacts" / first / "artifacts")
    own = {name: content for name, content in delivered.items() if not name.startswith("images/")}
    assert own == contents(catalog.find(first).artifacts)
    assert tags(first)["tercet.undelivered"] == ""


def test_one_refused_file_holds_up_no_other(tmp_path, home, monkeypatch):
    send_file = showcase.send_file

    def limited(store, run, root, name):
        if name.endswith("weights.ckpt"):
            raise OSError("413 Request Entity Too Large")
        send_file(store, run, root, name)

    monkeypatch.setattr(showcase, "send_file", limited)
    run = catalog.find(pipelines.train(*tiny("gan", tmp_path)).run_id)
    delivered = contents(home / "artifacts" / run.id / "artifacts")
    assert contents(run.artifacts).keys() - delivered.keys() == {"model/weights.ckpt"}


def test_a_refused_value_holds_up_no_other(tmp_path):
    run = catalog.find(pipelines.train(*tiny("gan", tmp_path)).run_id)
    run.log_metrics({"too long " * 40: 1.0, "fine": 2.0}, 21)
    run.log("params", params={"seed": "another"})
    run.log_tags({"later": "yes"})
    assert pipelines.runs()[0]["metrics"]["fine"] == 2
    assert tags(run.id)["later"] == "yes"


def test_runs_are_found_among_over_a_thousand_experiments(tmp_path):
    first = pipelines.train(*tiny("gan", tmp_path, "trainer.max_steps=1"))
    with closing(sqlite3.connect(database.path())) as connection, connection:
        connection.executemany(
            "INSERT INTO experiments (name, artifact_location, lifecycle_stage, creation_time, last_update_time) "
            "VALUES (?, '', 'active', 9999999999999, 9999999999999)",
            [(f"other {number}",) for number in range(1100)],
        )
    second = pipelines.train(*tiny("gan", tmp_path, "trainer.max_steps=1", "experiment=late"))
    assert [each["run_id"] for each in pipelines.runs()] == [second.run_id, first.run_id]
    assert [each["run_id"] for each in pipelines.runs(limit=1)] == [second.run_id]


def refusal(status, code):
    return json.dumps({"error_code": code, "message": "no"}).encode(), {"Status": status}


@pytest.mark.parametrize(
    ("answer", "mend"),
    [
        (refusal(403, "PERMISSION_DENIED"), "Set experiment=NAME to one that you may use"),
        ((b"Permission denied", {"Status": 403}), "Set experiment=NAME to one that you may use"),
        ((b"You are not authenticated", {"Status": 401}), "Set MLFLOW_TRACKING_TOKEN"),
        (
            (b"Invalid Host header - possible DNS rebinding attack detected", {"Status": 403}),
            "--allowed-hosts 127.0.0.1:",
        ),
    ],
)
def test_a_server_that_refuses_is_not_said_to_be_down(answer, mend, monkeypatch):
    with web_server(lambda _: answer) as server:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
        with pytest.raises(UsageError, match=mend):
            Store.current().check("tercet")


def test_listing_runs_needs_no_access_to_the_default_experiment(monkeypatch):
    def answer(path):
        return b"{}" if path.endswith("/search") else refusal(403, "PERMISSION_DENIED")

    with web_server(answer) as server:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
        assert pipelines.runs() == []


@pytest.mark.parametrize(
    "address", ["databricks", "databricks://profile", "databricks-uc", "https://x.cloud.databricks.com"]
)
def test_databricks_is_refused(address):
    with pytest.raises(UsageError, match="doesn't track on Databricks"):
        Store(address)


def test_the_latest_version_is_never_guessed(monkeypatch):
    with web_server(lambda _: b'{"registered_model": {"name": "reviews"}}') as server:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
        with pytest.raises(UsageError, match="names no latest version"):
            pipelines.load("models:/reviews/latest")
