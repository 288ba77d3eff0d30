"""Two nodes in network namespaces of their own, each with the hosts file of a stock Debian or Ubuntu."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import ExitStack
from uuid import uuid4

import pytest

import pipelines
from tests.helpers.processes import TERCET, started
from tests.helpers.runs import training_run
from tests.helpers.training import tiny

pytestmark = pytest.mark.slow

HOSTS = {"first": "10.77.0.1", "second": "10.77.0.2"}


@pytest.fixture
def nodes(tmp_path):
    """For each node, the command that runs another there."""
    if not (os.geteuid() == 0 and shutil.which("ip")) and not os.environ.get("TERCET_REQUIRE_SLURM"):
        pytest.skip("needs root and iproute2")

    def ip(*arguments):
        subprocess.run(["ip", *arguments], check=True)

    spaces = {host: f"{host}-{uuid4().hex[:8]}" for host in HOSTS}
    with ExitStack() as stack:
        for space in spaces.values():
            ip("netns", "add", space)
            stack.callback(ip, "netns", "delete", space)
        ip("-n", spaces["first"], "link", "add", "eth0", "type", "veth", "peer", "eth0", "netns", spaces["second"])
        commands = []
        for rank, (host, space) in enumerate(spaces.items()):
            ip("-n", space, "address", "add", f"{HOSTS[host]}/24", "dev", "eth0")
            for link in ("lo", "eth0"):
                ip("-n", space, "link", "set", link, "up")
            addresses = HOSTS | {"localhost": "127.0.0.1", host: "127.0.1.1"}
            (tmp_path / host).write_text("".join(f"{address} {name}\n" for name, address in addresses.items()))
            become = f'hostname {host} && mount --bind "$0" /etc/hosts && exec "$@"'
            place = [f"NODE_RANK={rank}", "MASTER_ADDR=first", "MASTER_PORT=29500"]
            inside = ["ip", "netns", "exec", space, "unshare", "--uts", "sh", "-c", become, tmp_path / host]
            commands.append([*inside, "env", "-u", "GLOO_SOCKET_IFNAME", *place, *TERCET])
        yield commands


def test_they_train_stop_on_the_second_nodes_signal_and_resume(nodes, tmp_path):
    layers = tiny("bilstm", tmp_path, "trainer.max_steps=600", "trainer.log_every=5")
    train = ["train", *layers, "trainer.num_nodes=2", "--json"]
    with started(*train, command=nodes[0]) as first, started(*train, command=nodes[1]) as second:
        run = training_run()
        second.send_signal(signal.SIGTERM)
        _, errors = first.communicate(timeout=120)
        assert (first.returncode, second.wait(120)) == (75, 0), errors
    with started("resume", run.id, "--json", command=nodes[0]) as first, started("resume", run.id, command=nodes[1]):
        out, errors = first.communicate(timeout=300)
    assert first.returncode == 0, errors
    assert json.loads(out)["weights_sha256"] == pipelines.train(*layers, "trainer.devices=2").weights_sha256
