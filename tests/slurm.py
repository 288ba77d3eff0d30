"""A real two-node SLURM for the tests."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.helpers.processes import started, wait_for

SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SelectType=select/linear
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=120
NodeName=a NodeHostname=a NodeAddr=127.0.0.1 Port=17001 CPUs=8
NodeName=b NodeHostname=b NodeAddr=127.0.0.1 Port=17002 CPUs=8
PartitionName=spare Nodes=a,b Default=YES PriorityTier=1
PartitionName=urgent Nodes=a,b PriorityTier=2
"""


@pytest.fixture
def cluster():
    """Runs commands on a real two-node SLURM, in a network namespace of its own."""
    usable = os.geteuid() == 0 and all(map(shutil.which, ["slurmctld", "munged", "ip"]))
    if not usable and not os.environ.get("TERCET_REQUIRE_SLURM"):
        pytest.skip("needs root, slurm-wlm, munge and iproute2")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # a socket's path must be short
        subprocess.run(["ip", "netns", "add", folder.name], check=True)
        stack.callback(subprocess.run, ["ip", "netns", "delete", folder.name])
        stack.callback(subprocess.run, f"ip netns pids {folder.name} | xargs -r kill -9", shell=True)
        inside = ["ip", "netns", "exec", folder.name, "env", f"SLURM_CONF={folder}/slurm.conf"]

        def run(*command, check=True, **options):
            done = subprocess.run([*inside, *map(str, command)], capture_output=True, text=True, **options)
            assert not check or done.returncode == 0, done.stderr
            return done.stdout.strip() if check else done

        def daemon(command):
            stack.enter_context(started("sh", "-c", f"exec {command} >> {folder}/log 2>&1", command=inside))

        run("ip", "link", "set", "lo", "up")
        run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder, host=os.uname().nodename.split(".")[0]))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        run("mungekey", f"--keyfile={folder}/munge.key")
        files = " ".join(f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed"))
        daemon(f"munged --foreground --force --socket={folder}/munge.socket {files}")
        wait_for((folder / "munge.socket").exists)
        for command in ("slurmctld -D", "slurmd -D -N a", "slurmd -D -N b"):
            daemon(command)
        stack.callback(lambda: print((folder / "log").read_text()[-3000:]))
        wait_for(
            lambda: run("sinfo", "--noheader", "--partition=spare", "--format=%D %T", check=False).stdout == "2 idle\n"
        )
        yield run


def release_when_requeued(cluster, job):
    wait_for(lambda: cluster("squeue", "--noheader", f"--jobs={job}", "--format=%T") == "PENDING")
    # This skips a two-minute hold. A node refuses a job that starts in the same second as its last stay there ended.
    cluster("scontrol", "update", f"JobId={job}", "StartTime=now+3")


def wait_until_it_leaves(cluster, job):
    wait_for(lambda: not cluster("squeue", "--noheader", f"--jobs={job}"), seconds=600)
