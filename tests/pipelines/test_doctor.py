import errno
import fcntl
import json
import shutil
from types import SimpleNamespace

import pytest

import pipelines
from pipelines.diagnosis import checks
from tests.helpers.processes import tercet
from tests.helpers.servers import free_port


@pytest.mark.slow
def test_it_names_what_is_broken_and_checks_the_rest(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    done = tercet("doctor", "trainer.accelerator=cpu", "--json")
    found = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert list(found) == ["compiler", "home", "store", *checks.MENDS]
    assert (done.returncode, [name for name in found if not found[name]["ok"]]) == (1, ["store"])
    assert "unset MLFLOW_TRACKING_URI" in found["store"]["detail"]


def no_locks(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")


@pytest.mark.parametrize(
    ("library", "name", "broken", "message"),
    [
        (fcntl, "flock", no_locks, "no working flock"),
        (fcntl, "flock", lambda *_: None, "no working flock"),
        (shutil, "disk_usage", lambda _: SimpleNamespace(free=10**8), "only 0.1 GB free"),
    ],
)
def test_a_home_without_locks_or_room(library, name, broken, message, home, monkeypatch):
    monkeypatch.setattr(library, name, broken)
    check = checks.folder("home", home, "TERCET_HOME")
    assert (check.ok, message in check.detail, "set TERCET_HOME" in check.detail) == (False, True, True)


def test_a_missing_compiler_matters_on_a_gpu(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    assert (checks.compiler(on_gpu=False).ok, checks.compiler(on_gpu=True).ok) == (True, False)
    assert "install gcc" in checks.compiler(on_gpu=True).detail


def test_a_setting_that_it_would_ignore_is_refused():
    with pytest.raises(pipelines.UsageError, match=r"no use for model\.width"):
        pipelines.doctor("model.width=3")
