"""Strikes a running rankwatch-train with random faults, and remembers whom each should blame."""

import os
import signal
import struct
import time
from contextlib import suppress
from dataclasses import dataclass, field

from tests.clusters import TOKEN, free_port
from tests.harness import SANITIZED, proc_file, wait_until
from tests.training.runs import TRAIN

RANKS = 4
SIGNALS = {"segv": signal.SIGSEGV, "kill": signal.SIGKILL, "stop": signal.SIGSTOP}
VERDICTS = {"segv": "CRASH", "kill": "KILLED", "stop": "HANG", "node": "NODE_LOST"}
# A stop takes the hang timeout to notice, so those are few.
WEIGHTS = {"segv": 8, "kill": 8, "stop": 1, "node": 3}
MOMENTS = ["start-up", "rendezvous", "collective", "checkpoint", "training"]
SECOND_MOMENTS = [None] * 6 + ["handling", "teardown"]
# Of progress/record.h: the step, and the state of each recent collective.
RECORD = struct.Struct("8x q 736x" + "40x I 36x" * 32)
RUNNING = 1


@dataclass
class Rank:
    pid: int
    locator: str
    launcher: object

    def progress(self):
        """Its step, and whether it is in a collective."""
        offset, path = self.locator.split(":")
        with open(path, "rb") as file:
            step, *states = RECORD.unpack(os.pread(file.fileno(), RECORD.size, int(offset)))
        return step, RUNNING in states

    def is_gone(self):
        return not proc_file(self.pid, "environ")


@dataclass
class Strike:
    """What was done to one attempt. `faults` has each one's kind, moment and ranks."""

    attempt: int
    faults: list = field(default_factory=list)

    def allows(self, kind, ranks):
        """The first fault is the cause, unless a second can have come before it showed."""
        first, *later = self.faults
        rivals = [fault for fault in later if fault[1] == "handling" or first[0] == "stop"]
        suspects = {rank for fault in (first, *rivals) for rank in fault[2]}
        return any(
            VERDICTS[name] == kind and set(struck) <= set(ranks) <= suspects
            for name, _, struck in (first, *rivals)
        )


def children(pid):
    return [int(child) for child in proc_file(pid, f"task/{pid}/children").split()]


class Training:
    """One job of four ranks, on one launcher or two."""

    def __init__(self, space, nodes, *words):
        self.space = space
        self.nodes = nodes
        self.words = ["-n", RANKS // nodes, "--max-restarts", 100000, "--restart-backoff", 0]
        self.words += ["--restart-on-repeats", "--hang-timeout", 1, "--shutdown-timeout", 3]
        if nodes > 1:
            self.words += ["--nnodes", nodes, "--rdzv-backend", "c10d"]
            self.words += ["--rdzv-endpoint", f"127.0.0.1:{free_port()}"]
        self.words += [TRAIN, "cnn", "--batch-size", 16, *words]
        self.first = self.start_launcher()
        self.launchers = [self.first]
        self.lost = []
        if nodes > 1:
            self.first.await_live_file()  # So that it is the one to host the coordinator.
        self.launchers += [self.start_launcher() for _ in range(nodes - 1)]

    def start_launcher(self):
        env = {"RANKWATCH_DEVICE": "cpu", "RANKWATCH_TOKEN": TOKEN}
        return self.space.run(*self.words, env=env | {"UCX_TLS": "tcp,self"})

    def ranks(self, attempt):
        """Those of this attempt that are there, by number."""
        assert self.first.process.poll() is None, self.first.stderr[-4000:]
        found = {}
        for launcher in self.launchers:
            for pid in [pid for agent in children(launcher.pid) for pid in children(agent)]:
                entries = proc_file(pid, "environ").decode().split("\0")
                env = dict(entry.partition("=")[::2] for entry in entries)
                number = int(env.get("TORCHELASTIC_RESTART_COUNT", -1))
                assert number <= attempt, f"attempt {attempt} failed unstruck:\n{self.tail()}"
                if number == attempt:
                    found[int(env["RANK"])] = Rank(pid, env["RANKWATCH_PROGRESS"], launcher)
        return found

    def tail(self):
        return self.first.stderr[-4000:]

    def await_ranks(self, attempt):
        return wait_until(
            lambda: len(found := self.ranks(attempt)) == RANKS and found, f"attempt {attempt}"
        )

    def await_training(self, attempt):
        ranks = self.await_ranks(attempt)
        wait_until(lambda: self.ranks(attempt)[0].progress()[0] >= 0, "a step")
        return ranks

    def lose(self, launcher, agent_first):
        """Either of its two processes takes the other and the ranks with it."""
        os.kill(children(launcher.pid)[0] if agent_first else launcher.pid, signal.SIGKILL)
        self.launchers.remove(launcher)
        self.lost.append(launcher)
        self.launchers.append(self.start_launcher())

    def finish(self, status):
        for launcher in self.launchers:
            launcher.finish(status)


def spin_until(condition, seconds=0.3):
    """Aims at a moment that is over in a millisecond. A miss still makes a fault."""
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.0002)


class Chaos:
    def __init__(self, job, random, checkpoints):
        self.job = job
        self.random = random
        self.checkpoints = checkpoints
        self.strikes = []

    @property
    def attempt(self):
        return len(self.strikes)

    @property
    def fault_count(self):
        return sum(len(strike.faults) for strike in self.strikes)

    def pick_kind(self):
        kinds = [kind for kind in WEIGHTS if kind != "node" or self.job.nodes > 1]
        return self.random.choices(kinds, [WEIGHTS[kind] for kind in kinds])[0]

    def strike(self, kind=None):
        """Ends the current attempt."""
        kind = kind or self.pick_kind()
        moment, second_moment = self.random.choice(MOMENTS), self.random.choice(SECOND_MOMENTS)
        victim, other = self.random.sample(range(RANKS), 2)
        delay, second_kind = self.random.random(), self.random.choice(list(SIGNALS))
        if moment == "checkpoint":
            victim, other = 0, other or victim

        ranks = self.await_moment(moment, victim, delay)
        if kind == "node":
            launcher = self.job.launchers[-1]
            struck = [number for number, rank in ranks.items() if rank.launcher is launcher]
            self.job.lose(launcher, agent_first=delay < 0.5)
        else:
            struck = [victim]
            os.kill(ranks[victim].pid, SIGNALS[kind])
        strike = Strike(self.attempt, [(kind, moment, sorted(struck))])
        self.strikes.append(strike)

        if second_moment == "handling":
            time.sleep(delay * 0.03)
        elif second_moment == "teardown":
            spin_until(ranks[struck[0]].is_gone, 5)
            # Unless the launcher knew before, it is this exit that starts the handling. It
            # hears of a segfault early only from the shim, and AddressSanitizer takes that over.
            if kind != "stop" and (kind != "segv" or moment == "start-up" or SANITIZED):
                second_moment = "handling"
        if second_moment and other not in struck and not ranks[other].is_gone():
            with suppress(ProcessLookupError):
                os.kill(ranks[other].pid, SIGNALS[second_kind])
                strike.faults.append((second_kind, second_moment, [other]))

    def await_moment(self, moment, victim, delay):
        if moment in ("start-up", "rendezvous"):
            ranks = self.job.await_ranks(self.attempt)
            if moment == "rendezvous":
                spin_until(lambda: ranks[victim].progress()[1])
            return ranks
        ranks = self.job.await_training(self.attempt)
        time.sleep(delay * 0.05)
        if moment == "collective":
            spin_until(lambda: ranks[victim].progress()[1])
        elif moment == "checkpoint":
            spin_until(lambda: any(self.checkpoints.glob("*.partial")))
        return ranks
