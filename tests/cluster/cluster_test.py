"""Jobs of several launchers, on the loopback interface."""

import json
import os
import re
import signal
import socket
import ssl

import pytest

from tests.clusters import TOKEN, Cluster, kill_agent, script
from tests.harness import FAULT, ROOT, SANITIZED, TIMEOUT, wait_until

QUICK_CALL = ["--rdzv-conf", "last_call_timeout=0.2"]


def test_nodes_of_unequal_size_meet_and_say_who_is_missing(space):
    names = "RANK LOCAL_RANK WORLD_SIZE GROUP_RANK GROUP_WORLD_SIZE MASTER_ADDR MASTER_PORT"
    shown = " ".join(
        f"${name}" for name in [*names.split(), "TORCHELASTIC_RUN_ID", "RANKWATCH_TOKEN"]
    )
    cluster = Cluster(space, 3, "sh", "-c", f"echo {shown}")
    last = cluster.start(2, "-n", 1)
    last.expect("waiting for the coordinator on node 0 .*Connection refused", stream="stderr")
    first = cluster.start(0, "-n", 2)
    for job in (first, last):
        job.expect("waiting: 2 of 3 nodes have joined; missing: node 1", stream="stderr")
    jobs = [first, cluster.start(1, "-n", 3), last]
    rows = sorted(line.split() for job in jobs for line in job.finish(0).stdout.splitlines())
    assert [" ".join(row[:5]) for row in rows] == [
        "0 0 6 0 3",
        "1 1 6 0 3",
        "2 0 6 1 3",
        "3 1 6 1 3",
        "4 2 6 1 3",
        "5 0 6 2 3",
    ]
    assert len({tuple(row[5:]) for row in rows}) == 1
    assert int(rows[0][6]) != cluster.port
    assert TOKEN not in rows[0]
    assert (
        last.folder / "rankwatch-logs" / first.run_folder.resolve().name / "node_2/attempt_0/0"
    ).is_dir()
    assert not last.run_folder.exists()


def test_each_role_numbers_its_own_ranks(space):
    cluster = Cluster(space, 3, "sh", "-c", "echo $RANK $ROLE_NAME $ROLE_RANK $ROLE_WORLD_SIZE")
    nodes = [("trainer", 2), ("reader", 1), ("trainer", 1)]
    jobs = [cluster.start(i, "--role", role, "-n", n) for i, (role, n) in enumerate(nodes)]
    assert sorted(line for job in jobs for line in job.finish(0).stdout.splitlines()) == [
        "0 trainer 0 3",
        "1 trainer 1 3",
        "2 reader 0 1",
        "3 trainer 2 3",
    ]


def test_one_verdict_from_whichever_node_and_one_status_on_all(space):
    cluster = Cluster(space, 2, "-n", 2, "sh", "-c", f'cd .. && exec "{FAULT}" Lambda 3')
    first, second = cluster.start(0), cluster.start(1)
    assert first.finish(139).verdict() == ("CRASH", [3])
    assert "crashes.cc:" in first.stderr
    assert "rank 3 crashed at step 101" in second.finish(139).stderr


def test_an_ipv6_endpoint(space):
    with socket.socket(socket.AF_INET6) as probe:
        try:
            probe.bind(("::1", 0))
        except OSError:
            pytest.skip("there is no IPv6 loopback")
    cluster = Cluster(space, 2, "sh", "-c", "echo $MASTER_ADDR", address="[::1]", static=False)
    assert [job.finish(0).stdout for job in [cluster.start(0), cluster.start(1)]] == ["::1\n"] * 2


def test_a_restart_has_one_number_and_a_fresh_store_on_all_nodes(space):
    source = """
        print(attempt, os.environ["MASTER_PORT"]); touch(f"../up{attempt}{rank}")
        if attempt == 0: signal.pause() if rank == 0 else (await_file("../up00"), sys.exit(3))
    """
    cluster = Cluster(space, 2, "--max-restarts", 1, script(space, source))
    first, second = (job.finish(0).stdout.split() for job in [cluster.start(0), cluster.start(1)])
    assert first == second
    assert first[::2] == ["0", "1"]
    assert first[1] != first[3]


def test_strangers_are_refused_with_the_reason_and_the_job_is_undisturbed(space):
    cluster = Cluster(space, 2, script(space))
    jobs = [cluster.start(node, "--rdzv-id", "ours") for node in range(2)]
    jobs[1].expect("up 0")
    wrong = cluster.start(1, "--rdzv-id", "ours", env={"RANKWATCH_TOKEN": TOKEN[::-1]})
    assert "its token differs from ours" in wrong.finish(1).stderr
    assert (
        'another job, with the id "ours"'
        in cluster.start(1, "--rdzv-id", "theirs").finish(1).stderr
    )

    with socket.create_connection(("127.0.0.1", cluster.port), TIMEOUT) as plain:
        plain.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        assert not plain.recv(64).startswith(b"\0\0"), "it answered in the clear"
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    with context.wrap_socket(
        socket.create_connection(("127.0.0.1", cluster.port), TIMEOUT)
    ) as nameless:
        assert is_refused(nameless)

    space.touch("go0")
    assert jobs[0].finish(0).stderr.count("\n") == 1
    jobs[1].finish(0)


def start_with_own_home(space, cluster, node, *flags, env=None):
    home = space.folder / f"home{node}"
    home.mkdir()
    return cluster.start(node, *flags, env={"RANKWATCH_TOKEN": "", "HOME": home, **(env or {})})


def test_nodes_that_share_only_the_log_folder_need_no_token(space):
    cluster = Cluster(space, 2, "--log-dir", space.folder / "logs", script(space))
    jobs = [start_with_own_home(space, cluster, node) for node in (1, 0)]
    jobs[0].expect("up 0 1 2")
    (token,) = (space.folder / "logs").glob(".token-*")
    assert token.stat().st_mode & 0o077 == 0
    space.touch("go0")
    for job in jobs:
        job.finish(0)
    assert not token.exists()


@pytest.mark.parametrize(
    ("variable", "remedy"),
    [("SLURM_JOB_ID", "before srun"), ("KUBERNETES_SERVICE_HOST", "kubectl create secret")],
)
def test_nodes_that_share_nothing_both_say_how_to_set_a_token(space, variable, remedy):
    cluster = Cluster(space, 2, "true")
    jobs = [start_with_own_home(space, cluster, node, env={variable: 1}) for node in range(2)]
    for job in jobs:
        job.expect(f"its token differs from ours.*RANKWATCH_TOKEN.*{remedy}", stream="stderr")
    jobs[1].finish(1)


def test_c10d_numbers_nodes_by_address_and_not_as_they_arrive(space):
    cluster = Cluster(space, 4, "printenv", "GROUP_RANK", static=False)
    jobs = {5: cluster.start_host("--local-addr", "127.0.0.5")}
    for arrived, node in enumerate([4, 3, 2], 2):
        jobs[node] = cluster.start(node, "--local-addr", f"127.0.0.{node}")
        if arrived < 4:
            jobs[node].await_live_file()
    assert [int(jobs[node].finish(0).stdout) for node in (5, 2, 3, 4)] == [0, 1, 2, 3]


def is_refused(connection):
    try:
        return connection.recv(64) == b""
    except (ssl.SSLError, ConnectionResetError):
        return True


def test_a_killed_node_is_lost(space):
    cluster = Cluster(space, 3, "-n", 2, script(space))
    jobs = [cluster.start(node) for node in range(3)]
    jobs[0].expect("all 6 ranks are up", stream="stderr")
    kill_agent(jobs[1])
    assert jobs[0].finish(1).verdict() == ("NODE_LOST", [2, 3])
    for job in jobs[1:]:
        job.finish(1)


def test_a_node_whose_launcher_is_killed_is_lost_and_leaves_nothing(space):
    cluster = Cluster(space, 2, script(space))
    first, second = cluster.start(0), cluster.start(1)
    second.expect("up 0")
    second.process.kill()
    assert first.finish(1).verdict() == ("NODE_LOST", [1])
    second.await_no_processes()


def test_killing_a_node_whose_ranks_have_succeeded_blames_nobody(space):
    cluster = Cluster(space, 2, script(space, "if rank == 0: await_file('../go')"))
    first, second = cluster.start(0), cluster.start(1)
    first.expect("ranks are up", stream="stderr")
    second.await_only_launcher()
    space.rankwatch("status", "host0/rankwatch-logs").finish(0)
    second.process.kill()
    second.await_no_processes()
    space.touch("go")
    first.finish(0)
    assert not list(space.folder.glob("host*/**/report.json"))


def test_agents_that_lose_the_coordinator_stop_their_ranks_and_report(space):
    cluster = Cluster(space, 2, "-n", 2, script(space))
    first, second = cluster.start(0), cluster.start(1)
    second.expect("up 0", 2)
    kill_agent(first)
    first.finish(1)
    assert re.search(
        r"was lost, with ranks 0-1(.|\n)*it hosted the coordinator", second.finish(1).stderr
    )
    report = json.loads(
        space.rankwatch("report", "host1/rankwatch-logs", "--format", "json").finish(0).stdout
    )
    assert report["verdict"]["kind"] == "NODE_LOST"
    assert report["nodes"][1]["ranks"][0]["process"]["threads"]


def test_a_frozen_node_is_replaced_and_cannot_disturb_the_next_attempt(space):
    cluster = Cluster(
        space, 2, "--node-timeout", 2, "--max-restarts", 1, script(space), static=False
    )
    first, frozen = cluster.start_host(), cluster.start(1)
    frozen.expect("up 0")
    spare = cluster.start(2)
    spare.expect("waits as a spare", stream="stderr")
    os.kill(frozen.agent(), signal.SIGSTOP)
    spare.expect("up 1 1 2")
    os.kill(frozen.agent(), signal.SIGCONT)
    frozen.finish(1)
    space.touch("go1")
    assert first.finish(0).verdict() == ("NODE_LOST", [1])
    assert "its agent was silent for 2 s" in first.stderr
    spare.finish(0)


def test_a_job_that_is_suspended_as_a_whole_loses_no_node(space):
    cluster = Cluster(space, 2, "--node-timeout", 3, script(space))
    jobs = [cluster.start(0), cluster.start(1)]
    jobs[1].expect("up 0")
    agents = [job.agent() for job in jobs]
    for agent in agents:
        os.kill(agent, signal.SIGSTOP)
    space.command("sleep", 4).finish(0)
    for agent in agents:
        os.kill(agent, signal.SIGCONT)
    space.rankwatch("status", "host1/rankwatch-logs").finish(0)
    space.touch("go0")
    for job in jobs:
        job.finish(0)


def test_the_surplus_waits_and_ends_with_the_job(space):
    cluster = Cluster(space, 2, script(space), static=False)
    jobs = [cluster.start(node) for node in range(4)]
    wait = lambda text: sum(text in job.stdout + job.stderr for job in jobs)  # noqa: E731
    wait_until(lambda: wait("up 0") == 2 and wait("spare") == 3, "two spares")
    space.touch("go0")
    assert sorted(job.finish(0).stdout for job in jobs) == ["", "", "up 0 0 2\n", "up 0 1 2\n"]


def test_an_elastic_job_grows_and_shrinks(space):
    cluster = Cluster(space, "1:3", "--max-restarts", 1, *QUICK_CALL, script(space), static=False)
    first = cluster.start(0)
    first.expect("up 0 0 1")
    second = cluster.start(1)
    second.expect("up 1 1 2")
    third = cluster.start(2)
    third.expect("up 2 2 3")
    kill_agent(second)
    third.expect("up 3 1 2")
    third.signal(signal.SIGTERM)
    third.finish(143)
    first.expect("up 4 0 1")
    space.touch("go4")
    first.finish(0)
    assert re.findall(r"attempt \d, (\w+)", first.stderr) == [
        "GROWTH",
        "GROWTH",
        "NODE_LOST",
        "STOPPED",
    ]


@pytest.mark.parametrize("nodes", ["3", "1:3"])
def test_a_schedulers_sigterm_to_every_process_stops_the_job_once(space, nodes):
    source = """
        signal.signal(signal.SIGTERM, lambda *_: print("saving"))
        print("up"); await_file("../saved")
    """
    cluster = Cluster(space, nodes, "--max-restarts", 3, script(space, source), static=False)
    jobs = [cluster.start_host(), cluster.start(1), cluster.start(2)]
    for job in jobs:
        job.expect("up")
    for job in reversed(jobs):
        job.signal_every_process(signal.SIGTERM)
    for job in jobs:
        job.expect("saving")
    space.touch("saved")
    assert [job.finish(143).stdout for job in jobs] == ["up\nsaving\n"] * 3
    assert jobs[0].verdict() == ("STOPPED", [])


def test_the_live_commands_work_on_any_node(space):
    cluster = Cluster(space, "1:2", script(space), static=False)
    first, second = cluster.start_host(), cluster.start(1)
    first.expect("ranks are up", stream="stderr")
    second.await_live_file()
    assert re.search(
        r"(?m)^0 .*\n1 ", space.rankwatch("status", "host1/rankwatch-logs").finish(0).stdout
    )
    space.rankwatch("stop", "host1/rankwatch-logs").finish(0)
    assert first.finish(143).verdict() == ("STOPPED", [])
    second.finish(143)


def test_the_stop_command_on_a_spare_stops_the_job(space):
    cluster = Cluster(space, 2, script(space), static=False)
    jobs = [cluster.start_host(), cluster.start(1)]
    jobs[1].expect("up 0")
    jobs.append(cluster.start(2))
    jobs[2].await_live_file()
    space.rankwatch("stop", "host2/rankwatch-logs").finish(0)
    for job in jobs:
        job.finish(143)
    assert jobs[0].verdict() == ("STOPPED", [])


def test_waiting_ends_at_the_timeout_or_on_ctrl_c(space):
    alone = Cluster(space, 2, "--rdzv-conf", "join_timeout=0.3", "true")
    assert "gave up waiting after 300 ms: 1 of 2 nodes" in alone.start(0).finish(1).stderr
    assert "check that it was started" in alone.start(1).finish(1).stderr
    cluster = Cluster(space, 3, "true")
    jobs = [cluster.start(0), cluster.start(1)]
    jobs[1].expect("missing: node 2", stream="stderr")
    jobs[0].signal(signal.SIGINT)
    for job in jobs:
        job.finish(130)


def test_a_taken_port_is_named(space):
    cluster = Cluster(space, 2, "true")
    with socket.create_server(("127.0.0.1", cluster.port)):
        assert f"cannot listen on port {cluster.port}" in cluster.start(0).finish(1).stderr


@pytest.mark.skipif(SANITIZED, reason="it takes gigabytes there")
def test_a_large_job_stores_equal_stacks_once(space):
    cluster = Cluster(space, 64, "-n", 8, "sleep", 300)
    first = cluster.start_host()
    space.command(
        ROOT / "bench/simulated_agents", cluster.port, 64, env={"RANKWATCH_TOKEN": TOKEN}
    ).finish(0)
    assert first.finish(139).verdict() == ("CRASH", [504])
    assert first.rank(300)["process"]["same_stack_as_rank"] in range(8, 504, 8)
    assert "ranks 8-" in space.rankwatch("report", "host0/rankwatch-logs").finish(0).stdout
