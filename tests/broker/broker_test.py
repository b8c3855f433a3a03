"""Ranks fetch ids from the real coordinator, over gRPC."""

import os
import socket

import pytest

from tests.harness import ROOT, TIMEOUT

FETCH = ROOT / "tests/broker/fetch_random_ids"
PATIENT = TIMEOUT * 2000


def results(job):
    """What each (attempt, rank, name) got, in order."""
    found = {}
    for line in job.stdout.splitlines():
        attempt, rank, name, result = line.split(" ", 3)
        found.setdefault((int(attempt), int(rank), name), []).append(result)
    return found


def test_members_agree_and_every_use_gets_a_new_id(space):
    proxy = {"http_proxy": "http://127.0.0.1:1"}
    got = results(space.run("-n", 8, FETCH, PATIENT, "a", "b", "a", env=proxy).finish(0))
    for name in "ab":
        assert all(got[0, rank, name] == got[0, 0, name] for rank in range(8))
    assert len({*got[0, 0, "a"], *got[0, 0, "b"]}) == 3
    assert "error" not in str(got)


def test_groups_exchange_apart(space):
    choose = (
        f"[ $((RANK % 2)) = 0 ] && group=even:2,0 || group=odd:1,3; exec {FETCH} {PATIENT} $group"
    )
    got = results(space.run("-n", 4, "sh", "-c", choose).finish(0))
    assert got[0, 0, "even"] == got[0, 2, "even"] != got[0, 1, "odd"] == got[0, 3, "odd"]


def test_a_rank_that_never_asks_is_named(space):
    script = space.script(f"""
        if rank == 1: await_file("go")
        else: os.execv("{FETCH}", ["fetch", "200", "pair:0,1"])
    """)
    job = space.run("-n", 2, script)
    job.expect('DEADLINE_EXCEEDED: communicator "pair": rank 1 did not ask for its id in time')
    space.touch("go")
    job.finish(0)


def test_a_rank_that_has_exited_is_named_without_waiting(space):
    job = space.run("-n", 3, "sh", "-c", f"[ $RANK = 2 ] || exec {FETCH} {PATIENT} world").finish(0)
    assert job.stdout.count("rank 2 has exited") == 2


def test_a_rank_that_is_claimed_twice_is_named(space):
    script = space.script(f"""
        if rank == 2: await_file("go")
        else: os.execve("{FETCH}", ["fetch", "{PATIENT}", "world"], dict(os.environ, RANK="1"))
    """)
    job = space.run("-n", 3, script)
    job.expect('ALREADY_EXISTS: communicator "world": rank 1 asked twice', 2)
    space.touch("go")
    job.finish(0)


def test_a_request_from_an_earlier_attempt_is_refused(space):
    script = f"""
        [ $TORCHELASTIC_RESTART_COUNT = 1 ] || {{ {FETCH} {PATIENT} world; exit 1; }}
        TORCHELASTIC_RESTART_COUNT=0 exec {FETCH} {PATIENT} world
    """
    first, stale = results(space.run("--max-restarts", 1, "sh", "-c", script).finish(0))[
        0, 0, "world"
    ]
    assert "error" not in first
    assert "rank 0 is from attempt 0, and this is attempt 1" in stale


def test_outside_the_launcher_says_how_to_start_it(space):
    assert (
        "start this program with `rankwatch run`" in space.command(FETCH, 1, "a").finish(1).stderr
    )


@pytest.mark.skipif(os.geteuid() != 0, reason="becoming another user needs root")
def test_another_user_is_turned_away(space):
    job = space.run(space.script("print(os.environ['RANKWATCH_COORDINATOR']); await_file('go')"))
    (name,) = job.expect(r"unix-abstract:(\S+)\n")

    def greeting(uid):
        with socket.socket(socket.AF_UNIX) as client:
            client.settimeout(TIMEOUT)
            os.seteuid(uid)
            try:
                client.connect(f"\0{name}")
            finally:
                os.seteuid(0)
            return client.recv(1)

    assert greeting(0) != b""
    assert greeting(65534) == b""
    space.touch("go")
    job.finish(0)
