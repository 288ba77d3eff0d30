"""Starts this node's ranks as processes, and sees that none outlives the others.

Lightning's launcher would run the calling script again, which a notebook or a test can't bear.
"""

import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipelines.cluster import devices
from pipelines.cluster.signals import StopRequest
from pipelines.config.files import ROOT
from pipelines.errors import STOPPED, RunError, UsageError


def command(module: str) -> list[str]:
    """Runs the module's `main` from the same copy of Tercet as this process has, whichever is installed."""
    return [
        sys.executable,
        "-P",
        "-c",
        f"import sys; sys.path.insert(0, {str(ROOT)!r}); from {module} import main; main()",
    ]


def run_ranks(
    function: str, arguments: Sequence[Mapping[str, Any]], nodes: int, stop: StopRequest, seconds: float = math.inf
) -> bool:
    """Calls `module:function` with a stop request and each of `arguments`, a rank each. Whether all returned true."""
    local = len(arguments)
    node = devices.node_rank() if nodes > 1 else 0
    ranks: list[subprocess.Popen[bytes]] = []
    with tempfile.TemporaryDirectory(prefix="tercet-") as scratch:
        shared: dict[str, object] = {"NODE_RANK": node, "GROUP_RANK": node}
        shared |= {"WORLD_SIZE": local * nodes, "LOCAL_WORLD_SIZE": local}
        if nodes == 1:
            shared["TERCET_RENDEZVOUS"] = f"file://{scratch}/rendezvous"
        try:
            for index in range(local):
                own = shared | {"LOCAL_RANK": index, "RANK": node * local + index}
                environment = os.environ | {name: str(value) for name, value in own.items()}
                # What a user's code prints mustn't mix with the results on standard output.
                ranks.append(
                    subprocess.Popen(
                        command("pipelines.cluster.rank"), stdin=subprocess.PIPE, stdout=2, env=environment
                    )
                )
            for index, rank in enumerate(ranks):
                # The task goes down a pipe, where no one else can read a secret in it.
                task = {"function": function, "arguments": arguments[index], "report": f"{scratch}/{index}.json"}
                tell(rank, json.dumps(task | {"path": list(map(str, sys.path))}))
            codes = _wait(ranks, stop, seconds)
        finally:
            for rank in ranks:
                rank.kill()
                rank.communicate()
        if set(codes) <= {0, STOPPED}:
            return STOPPED not in codes
        raise _first_failure(codes, Path(scratch))


def _wait(ranks: list[subprocess.Popen[bytes]], stop: StopRequest, seconds: float) -> list[int | None]:
    """Until all have ended, or one has failed."""
    told = False
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        codes = [rank.poll() for rank in ranks]
        if None not in codes or set(codes) - {None, 0, STOPPED}:
            return codes
        if stop.made and not told:
            tell(ranks[0], "stop")
            told = True
        time.sleep(0.02)
    raise RunError(f"The ranks hadn't finished after {seconds:.0f} seconds.")


def tell(process: subprocess.Popen[bytes], line: str) -> None:
    assert process.stdin is not None
    with suppress(BrokenPipeError):  # its exit status tells more
        process.stdin.write(f"{line}\n".encode())
        process.stdin.flush()


def _first_failure(codes: list[int | None], reports: Path) -> Exception:
    """The cause, and not the broken connections that it leads to on the other ranks."""
    for index, code in enumerate(codes):
        if code is not None and code < 0:
            return RunError(f"Rank {index} of this node died of {signal.Signals(-code).name}.")
    if first := min(reports.glob("*.json"), key=lambda path: path.stat().st_mtime_ns, default=None):
        report = json.loads(first.read_bytes())
        return (UsageError if report["mistake"] else RunError)(report["message"])
    return RunError(f"The ranks ended with the statuses {codes}.")
