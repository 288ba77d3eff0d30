"""Input and output are what the user named."""

import json
import os
import shutil
import subprocess
import sys
import tracemalloc
import zipfile
from threading import Thread

import pytest

import pipelines
from pipelines import UsageError
from pipelines.models.output_files import writing
from pipelines.models.prediction import write_predictions
from pipelines.tracking import catalog
from tests.helpers.data import pictures, write_folder
from tests.helpers.processes import tercet
from tests.helpers.servers import free_port
from tests.helpers.training import tiny

TABLE = "id,text\n1,superb\n2,awful w1\n"


@pytest.fixture
def classifier(tmp_path, monkeypatch):
    (tmp_path / "trained").mkdir()
    (tmp_path / "new").mkdir()
    (tmp_path / "new" / "a.csv").write_text(TABLE)
    monkeypatch.chdir(tmp_path)
    layers = tiny("bilstm", tmp_path / "trained", "trainer.max_steps=2", "data.train=trained")
    return pipelines.train(*layers).run_id


def test_a_pipe_and_an_archive_of_one_file_give_the_rows_of_the_file(classifier, tmp_path):
    expected = list(pipelines.predict(classifier, "new/a.csv"))
    done = tercet("predict", classifier, "/dev/stdin", "--out=/dev/stdout", input=TABLE)
    assert list(map(json.loads, done.stdout.splitlines())) == expected

    os.mkfifo("pipe.csv")
    Thread(target=(tmp_path / "pipe.csv").write_text, args=(TABLE,), daemon=True).start()
    assert list(pipelines.predict(classifier, "pipe.csv")) == expected

    with zipfile.ZipFile("one.zip", "w") as archive:
        archive.writestr("export/texts.txt", "superb\nawful w1\n")
        archive.writestr("__MACOSX/export/._texts.txt", "")
    answers = [row["probabilities"] for row in pipelines.predict(classifier, "one.zip")]
    assert answers == [row["probabilities"] for row in expected]


@pytest.mark.slow
def test_memory_does_not_follow_the_number_of_rows_times_classes(tmp_path):
    rows = "".join(f"w{number % 50} w{number % 7},c{number % 1000}\n" for number in range(3000))
    (tmp_path / "many.csv").write_text(f"text,label\n{rows}")
    layers = tiny("bilstm", tmp_path, f"data.train={tmp_path / 'many.csv'}", "trainer.max_steps=1", "data.holdout=0")
    run = pipelines.train(*layers).run_id
    tracemalloc.start()
    try:
        assert sum(1 for _ in pipelines.predict(run, ["w1"] * 3000)) == 3000
        assert tracemalloc.get_traced_memory()[1] < 100e6  # all of them together take 200 MB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("source", "out"),
    [
        ("new/a.csv", "new/a.csv"),
        ("new/*.csv", "new/a.csv"),
        ("new/*.csv", "new/answers.csv"),
        ("new", "new/below/answers.jsonl"),
        ("new/a.csv", "link.csv"),
        ("new", "twin.csv"),
        ("new/a.csv", "trained/reviews.csv"),
        ("new/a.csv", "trained/answers.csv"),
        ("new/a.csv", "home/{run}/artifacts/mistakes.csv"),
        ("new/a.csv", "home/artifacts/{run}/artifacts/mistakes.csv"),
    ],
)
def test_out_changes_neither_the_input_nor_the_training_data_nor_a_run(source, out, classifier, tmp_path):
    (tmp_path / "link.csv").symlink_to("new/a.csv")
    (tmp_path / "twin.csv").hardlink_to("new/a.csv")
    with pytest.raises(UsageError, match="write somewhere else"):
        write_predictions(classifier, source, out=out.format(run=classifier), form=None)


def test_samples_and_vectors_stay_out_of_the_training_data_and_the_run(tmp_path):
    photos = write_folder(tmp_path / "photos", pictures(9))
    gan = pipelines.train(*tiny("gan", tmp_path, f"data.train={photos}", "trainer.max_steps=1")).run_id
    for out in (photos, photos / "grid.png", photos / "more"):
        with pytest.raises(UsageError, match=r"would change data\.train"):
            pipelines.sample(gan, out=out)
    words = catalog.find(pipelines.train(*tiny("word2vec", tmp_path)).run_id)
    for out in (tmp_path / "corpus.txt", words.artifacts / "model" / "vectors.bin"):
        with pytest.raises(UsageError, match="write somewhere else"):
            pipelines.export(words.id, out)


def test_writing_changes_a_files_content_alone(tmp_path):
    private, link, twin = tmp_path / "private", tmp_path / "link", tmp_path / "twin"
    private.write_text("a long old text")
    private.chmod(0o600)
    link.symlink_to(private)
    twin.hardlink_to(private)
    with pytest.raises(ZeroDivisionError), writing(link) as file:
        file.write(b"half" * (1 // 0))
    assert private.read_text() == "a long old text"
    with writing(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), private.stat().st_mode & 0o777, twin.read_text()) == (True, 0o600, "new")

    private.unlink()
    with writing(link) as file:
        file.write(b"newer")
    assert (link.is_symlink(), private.read_text()) == (True, "newer")


def test_writing_to_a_pipe_reaches_its_reader(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with subprocess.Popen([shutil.which("cat"), pipe], stdout=subprocess.PIPE) as reader:
        with writing(pipe) as file:
            file.write(b"through")
        assert (reader.stdout.read(), pipe.is_fifo()) == (b"through", True)


BORROWING = """
import json, sys, torch, torch.distributed as dist, pipelines
dist.init_process_group("gloo")
for _ in range(2):
    pipelines.train(*json.loads(sys.argv[1]))
dist.all_reduce(total := torch.ones(1))
assert total == 2
"""


@pytest.mark.slow
def test_a_process_group_that_the_caller_opened_stays_open(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    (tmp_path / "script.py").write_text(BORROWING)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [*torchrun, f"--master-port={free_port()}", tmp_path / "script.py", json.dumps(tiny("gan", tmp_path))]
    subprocess.run(command, check=True, timeout=300)
    assert [each["status"] for each in pipelines.runs()] == ["FINISHED"] * 2
