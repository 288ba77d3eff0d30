"""A home stands on its own: it moves, copies, and survives damage to what the journals can replace."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import mlflow
import pytest

import pipelines
from pipelines import UsageError
from pipelines.tracking import catalog, database
from pipelines.tracking.store import Store
from pipelines.training import records
from tests.helpers.processes import TERCET
from tests.helpers.runs import contents, curves, stopped_run
from tests.helpers.training import tiny


@pytest.fixture
def registered(tmp_path, monkeypatch):
    """A finished run that is version 1 of the model `words`."""
    result = pipelines.train(*tiny("word2vec", tmp_path, "name=mine"))
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", Store.current().uri)
        mlflow.register_model(result.model_uri, "words")
    return result


def listed():
    return [(each["run_id"], each["status"], each["metrics"]) for each in pipelines.runs()]


def in_the_database(statement):
    with closing(sqlite3.connect(database.path())) as connection, connection:
        connection.execute(statement)


@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
def test_a_moved_or_copied_home_uses_nothing_of_the_old_place(transfer, registered, tmp_path, home, monkeypatch):
    new = tmp_path / "new höme 100%"
    transfer(home, new)
    left = contents(home)
    monkeypatch.setenv("TERCET_HOME", str(new))
    longer = pipelines.resume("mine", "trainer.max_steps=21")
    default = pipelines.train(*tiny("word2vec", tmp_path, "experiment=Default"))

    client = Store.current().client
    for result in (registered, longer, default):
        assert Path(client.download_artifacts(result.run_id, "model/weights.ckpt")).read_bytes() == (
            (new / result.run_id / "artifacts" / "model" / "weights.ckpt").read_bytes()
        )
        assert client.get_run(result.run_id).info.artifact_uri.startswith(new.as_uri())
    assert client.get_model_version_download_uri("words", "1").startswith(("runs:/", new.as_uri()))
    assert (contents(home), home.exists()) == (left, transfer is shutil.copytree)


DAMAGE = {
    "removed": lambda: database.path().unlink(),
    "emptied": lambda: database.path().write_bytes(b""),
    "overwritten": lambda: database.path().write_bytes(b"no database" * 1000),
    "cut short": lambda: database.path().write_bytes(database.path().read_bytes()[:100_000]),
    "half made": lambda: in_the_database("DROP TABLE alembic_version"),
    "another version": lambda: in_the_database("UPDATE alembic_version SET version_num = 'unknown'"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_the_database_is_rebuilt(damage, registered, home):
    before = listed(), curves(registered.run_id)
    DAMAGE[damage]()
    assert (listed(), curves(registered.run_id)) == before
    assert len(list(home.glob("mlflow.*.db"))) == (damage not in ("removed", "emptied"))
    if damage in ("half made", "another version"):
        assert catalog.find("models:/words/1").id == registered.run_id


def test_an_interrupted_creation_leaves_no_database(tmp_path, home, monkeypatch):
    def interrupted(file):
        file.write_bytes(b"half")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(database, "create", interrupted)
        with pytest.raises(KeyboardInterrupt):
            pipelines.runs()
    assert not database.path().exists()
    assert pipelines.runs() == []
    assert not list(home.glob(".mlflow*"))


@pytest.mark.parametrize("text", ["", "[]", "{", '{"name": "another tool"}', '{"format": 99, "config": {}}'])
def test_a_stray_record_stops_nothing(text, registered, home, capsys):
    (home / "stray").mkdir()
    (home / "stray" / "run.json").write_text(text)
    assert [each[0] for each in listed()] == [catalog.find("mine").id] == [registered.run_id]
    with pytest.raises(UsageError, match=r"is damaged|newer Tercet"):
        pipelines.load("stray")


def test_a_finished_run_opens_without_its_record(registered, home):
    (home / registered.run_id / "run.json").write_text("")
    assert pipelines.resume("mine") == registered


def test_a_stillborn_or_deleted_run_hides_no_finished_namesake(registered, tmp_path, home):
    config = pipelines.load_config(*tiny("word2vec", tmp_path, "name=mine"))
    with records.new_run(config, Store.current()) as stillborn:
        assert listed()[0][:2] == (stillborn.id, "SCHEDULED")
    assert listed()[0][:2] == (stillborn.id, "KILLED")
    assert pipelines.resume("mine") == registered

    deleted = pipelines.train(*tiny("word2vec", tmp_path, "name=mine")).run_id
    assert catalog.find("mine").id == deleted
    Store.current().client.delete_run(deleted)
    assert catalog.find("mine").id == registered.run_id
    purge = [sys.executable, "-m", "mlflow", "gc", f"--backend-store-uri={Store.current().uri}"]
    subprocess.run([*purge, f"--tracking-uri={Store.current().uri}"], check=True, capture_output=True)
    assert (catalog.find("mine").id, len(listed())) == (registered.run_id, 2)
    assert pipelines.resume(stillborn.id).weights_sha256 == registered.weights_sha256


ON_A_SMALL_DISK = 'mount -t tmpfs -o size=$1 none "$TERCET_HOME" && shift && exec "$@"'


@pytest.mark.parametrize(
    "size", ["200k", "1200k", *(pytest.param(f"{n}k", marks=pytest.mark.slow) for n in (16, 1600, 2200))]
)
def test_a_full_disk_is_said_in_a_few_lines(size, tmp_path, home):
    home.mkdir()
    isolated = ["unshare", "--map-root-user", "--mount", "sh", "-c", ON_A_SMALL_DISK, "sh", size]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    done = subprocess.run([*isolated, *TERCET, "train", *tiny("gan", tmp_path)], capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    assert "No space left on device" in done.stderr or "disk is full" in done.stderr
    assert len(done.stderr.splitlines()) < 20


def zero_the_table(name):
    with closing(sqlite3.connect(database.path())) as connection:
        (page,) = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [name]).fetchone()
        (size,) = connection.execute("PRAGMA page_size").fetchone()
    with database.path().open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(bytes(2048))


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("table", ["latest_metrics", "tags"])
def test_damage_to_one_table_loses_nothing_of_the_others(table, is_large, registered, tmp_path, monkeypatch):
    Store.current().client.delete_run(pipelines.train(*tiny("word2vec", tmp_path)).run_id)
    before = listed()
    zero_the_table(table)
    if is_large:
        monkeypatch.setattr(database, "CHECKED_BYTES", 0)
    assert (listed(), catalog.find("models:/words/1").id) == (before, registered.run_id)


def test_the_journals_refill_a_table_of_runs_that_was_lost(registered):
    before = listed()
    zero_the_table("runs")
    assert listed() == before


def test_an_earlier_copy_of_the_database_and_a_damaged_bookmark_catch_up(tmp_path, monkeypatch):
    run = stopped_run(monkeypatch, tiny("gan", tmp_path), step=5)
    backup = database.path().read_bytes()
    pipelines.resume(run.id)
    before = listed()
    database.path().write_bytes(backup)
    assert listed() == before
    (run.folder / "delivered").write_bytes(bytes(8))
    run.log_metrics({"later": 1.0}, 21)
    assert listed()[0][2]["later"] == 1
