"""Starts the launchers of one job, each with a folder of its own, as on hosts that share none."""

import os
import signal
import socket

from tests.harness import RANKWATCH, Job

TOKEN = "0123456789abcdef"
# Says where it is, and ends once the test has made a file for its attempt.
REPORT_AND_WAIT = """
    print("up", attempt, rank, os.environ["WORLD_SIZE"])
    await_file(f"../go{attempt}")
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Cluster:
    def __init__(self, space, nodes, *words, address="127.0.0.1", static=True):
        self.space = space
        self.port = free_port()
        self.static = static
        self.words = ["--nnodes", nodes, "--rdzv-endpoint", f"{address}:{self.port}", *words]

    def start(self, node, *flags, under=(), env=None):
        """Without a static rendezvous, `node` only names the launcher's folder."""
        folder = self.space.folder / f"host{node}"
        folder.mkdir(exist_ok=True)
        place = ["--node-rank", node] if self.static else ["--rdzv-backend", "c10d"]
        command = [*under, RANKWATCH, "run", *place, *flags, *self.words]
        self.space.jobs.append(Job(command, folder, env={"RANKWATCH_TOKEN": TOKEN} | (env or {})))
        return self.space.jobs[-1]

    def start_host(self, *flags):
        """Returns once it is sure to be the one that hosts the coordinator."""
        job = self.start(0, *flags)
        job.await_live_file()
        return job


def script(space, source=REPORT_AND_WAIT):
    return space.folder / space.script(source)


def kill_agent(job):
    os.kill(job.agent(), signal.SIGKILL)
