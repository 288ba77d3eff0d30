"""Tercet in a process of its own."""

import itertools
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import torch

import pipelines

ROOT = Path(__file__).parents[2]


TERCET = [sys.executable, "-m", "pipelines"]


def tercet(*arguments, **options):
    return subprocess.run([*TERCET, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)


def tercet_json(*arguments, **options):
    done = tercet(*arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@contextmanager
def started(*arguments, command=TERCET):
    """A command in the background, in a process group of its own that is gone afterwards."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, *map(str, arguments)], text=True, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            try:
                os.killpg(process.pid, 9)
            except ProcessLookupError:
                process.wait()


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return value


def die_at_write(environment, number, command, arguments):
    """Runs a function of `pipelines`, and is killed as it makes its `number`th file lasting."""
    os.environ.update(environment)
    torch.set_num_threads(1)
    writes = itertools.count(1)
    os.fsync = lambda _: next(writes) == number and signal.raise_signal(signal.SIGKILL)
    getattr(pipelines, command)(*arguments)
