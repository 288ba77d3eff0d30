"""Processes that train a pipeline's runs side by side, each on its own GPUs and its share of the cores.

They last as long as the pipeline, so that each imports PyTorch only once.
"""

import gc
import json
import os
import select
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

from data_modules.machine import usable_cores
from pipelines.cluster import launcher
from pipelines.cluster.signals import stop_on_signals
from pipelines.config.merging import load_config, settings_of
from pipelines.config.schema import Config
from pipelines.errors import FAILURES, MISTAKES
from pipelines.tracking.run import Run
from pipelines.training import lifecycle


class Worker:
    def __init__(self, environment: dict[str, str]) -> None:
        self.run: Run | None = None  # that it is training
        # In a session of its own, Ctrl-C reaches it only as a request to stop.
        self.process = subprocess.Popen(
            launcher.command(__name__),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            start_new_session=True,
        )
        self.environment = environment

    def fileno(self) -> int:
        assert self.process.stdout is not None
        return self.process.stdout.fileno()


class Workers:
    def __init__(self, jobs: int, gpus: list[str], gpus_a_run: int) -> None:
        share = max(gpus_a_run, len(gpus) // jobs)
        self._workers = []
        for job in range(jobs):
            environment = {**os.environ, "OMP_NUM_THREADS": str(max(1, usable_cores() // jobs))}
            environment |= {"TTY_COMPATIBLE": "0", "NO_COLOR": "1"}  # or Rich would draw for this terminal
            if gpus:
                own = dict.fromkeys(gpus[(job * share + at) % len(gpus)] for at in range(share))
                environment["CUDA_VISIBLE_DEVICES"] = ",".join(own)
            self._workers.append(Worker(environment))

    @property
    def has_room(self) -> bool:
        return any(worker.run is None for worker in self._workers)

    def start(self, run: Run, config: Config) -> None:
        worker = next(worker for worker in self._workers if worker.run is None)
        worker.run = run
        # The settings go down a pipe, where no one else can read a secret in them.
        task = {"run": str(run.folder), "settings": settings_of(config), "path": list(map(str, sys.path))}
        launcher.tell(worker.process, json.dumps(task))

    def stop(self) -> None:
        for worker in self._workers:
            launcher.tell(worker.process, "null")

    def ended(self, seconds: float) -> Iterator[tuple[Run, str | None]]:
        """The runs that end within so many seconds, each with its error, if any."""
        for worker in select.select([each for each in self._workers if each.run], [], [], seconds)[0]:
            run, worker.run = worker.run, None
            assert run is not None and worker.process.stdout is not None  # noqa: PT018
            if answer := worker.process.stdout.readline():
                yield run, json.loads(answer)
            else:
                worker.process.communicate()
                self._workers[self._workers.index(worker)] = Worker(worker.environment)
                yield run, f"Its process ended with status {worker.process.returncode}: see `tercet logs {run.id}`."

    def close(self) -> None:
        for worker in self._workers:
            worker.process.kill()
            worker.process.communicate()


@contextmanager
def started(jobs: int | None, configs: list[Config], runs: int) -> Iterator[Workers | None]:
    """None where the `runs` are to be trained in turn, in this process. By default there is a job for each GPU."""
    gpus = _visible_gpus() if any(config.trainer.accelerator != "cpu" for config in configs) else []
    gpus_a_run = max((config.trainer.devices or 1 for config in configs), default=1)
    jobs = min(jobs or len(gpus) // gpus_a_run, runs)
    workers = Workers(jobs, gpus, gpus_a_run) if jobs > 1 else None
    try:
        yield workers
    finally:
        if workers:
            workers.close()


def train(run: Run, config: Config) -> str | None:
    """Returns what went wrong, if anything."""
    try:
        with lifecycle.recording_failure(run):
            lifecycle.execute(config, run)
    except Exception as failure:
        return explained(failure)
    finally:
        gc.collect()  # a Trainer and its model hold each other
    return None


def explained(failure: Exception) -> str:
    return str(failure) if isinstance(failure, MISTAKES + FAILURES) else repr(failure)


def _visible_gpus() -> list[str]:
    import torch

    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = torch.cuda.device_count()
    return named.split(",")[:count] if named else list(map(str, range(count)))


def main() -> None:
    """A worker's process. What a run prints goes to its log."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    tasks: SimpleQueue[dict] = SimpleQueue()
    with stop_on_signals() as stop:

        def listen() -> None:
            for task in map(json.loads, os.fdopen(0, "rb")):
                if task:
                    tasks.put(task)
                else:
                    stop.made = True
            os._exit(1)  # the pipe closes when the pipeline dies, even of SIGKILL

        Thread(target=listen, daemon=True).start()
        import pipelines.training.fit  # noqa: F401  # while the pipeline checks its data

        while task := tasks.get():
            run = Run(Path(task["run"]))
            sys.path[:] = task["path"]  # where the pipeline found the user's code
            with run.log_file.open("ab") as log:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
            print(json.dumps(train(run, load_config(task["settings"]))), file=answers)
