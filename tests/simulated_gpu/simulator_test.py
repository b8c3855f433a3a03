"""The simulator has the hazards of the real libraries. Without them, it would prove nothing."""

import ast
import os
import signal
import subprocess
import sys

import pytest

from tests.harness import ROOT, TIMEOUT

FOLDER = ROOT / "tests/simulated_gpu"
INVALID_ARGUMENT, INVALID_USAGE, REMOTE_ERROR, IN_PROGRESS = 4, 5, 6, 7
NOT_READY, ILLEGAL_ADDRESS = 600, 700
GARBAGE = 0xAB


class Rank:
    def __init__(self, log, host, gpu):
        environment = {
            "LD_LIBRARY_PATH": str(FOLDER),
            "SIMULATED_GPU_LOG": str(log),
            "SIMULATED_GPUS": "8",
            "CUDA_VISIBLE_DEVICES": str(gpu),
            "NCCL_HOSTID": host,
        }
        alarm = f"import signal; signal.alarm({TIMEOUT}); exec(open('{FOLDER}/raw_rank.py').read())"
        self.process = subprocess.Popen(
            [sys.executable, "-c", alarm],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __call__(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        return ast.literal_eval(self.process.stdout.readline())

    def kill(self):
        self.process.kill()
        self.process.wait(TIMEOUT)


class Cluster:
    def __init__(self, log):
        self.log = log
        self.ranks = []

    def start(self, hosts, gpus=range(8)):
        """One rank on each letter of `hosts`."""
        self.ranks = [Rank(self.log, *place) for place in zip(hosts, gpus, strict=False)]
        return self.ranks

    def connect(self, unique_id=None):
        unique_id = unique_id or self.ranks[0]("new_id()")
        for number, rank in enumerate(self.ranks):
            rank(f"connect({unique_id}, {number}, {len(self.ranks)})")
        return [rank("settle(-1)") for rank in self.ranks]

    def connected(self, hosts):
        self.start(hosts)
        assert not any(self.connect())
        return self.ranks


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path / "log")
    yield cluster
    for rank in cluster.ranks:
        rank.kill()


def test_an_id_works_once(cluster):
    unique_id = cluster.start("aa")[0]("new_id()")
    assert cluster.connect(unique_id) == [0, 0]
    assert cluster.connect(unique_id) == [REMOTE_ERROR, REMOTE_ERROR]


@pytest.mark.parametrize(("hosts", "result"), [("aa", INVALID_USAGE), ("ab", 0)])
def test_two_ranks_on_one_gpu_need_different_host_ids(cluster, hosts, result):
    cluster.start(hosts, gpus=[0, 0])
    assert cluster.connect() == [result, result]


def test_a_collective_reaches_its_stream_late(cluster):
    first, second = cluster.connected("aa")
    assert first("all_reduce(), cuda.cudaStreamQuery(stream)") == (IN_PROGRESS, 0)
    assert first("all_reduce()") == INVALID_ARGUMENT
    first("cuda.cudaMemsetAsync(buffer, 5, c_size_t(1), stream)")
    assert "while NCCL was still in progress" in cluster.log.read_text()
    assert first("settle(), cuda.cudaStreamQuery(stream)") == (0, NOT_READY)
    assert second("launch(), result()") == (0, (0, 6))


def test_a_death_on_the_same_host_is_silent_and_an_abort_leaves_garbage(cluster):
    first, second = cluster.connected("aa")
    second.kill()
    first("launch(), in_background(result)")
    assert first("is_stuck(), state()") == (True, 0)
    first("abort(0)")
    assert first("result()") == (0, GARBAGE)


def test_a_closed_socket_is_an_error_for_the_neighbours_alone(cluster):
    first, second, third, fourth = cluster.connected("abcd")
    first.kill()
    for rank in (third, fourth, second):
        rank("launch()")
    assert second("until(state), state(), cuda.cudaStreamQuery(stream)")[1:] == (
        REMOTE_ERROR,
        NOT_READY,
    )
    assert third("state(), cuda.cudaStreamQuery(stream)") == (0, NOT_READY)


def test_a_handle_is_invalid_after_its_abort(cluster):
    (rank,) = cluster.connected("a")
    assert rank("abort(0), state()") == (0, INVALID_ARGUMENT)
    assert "misuse: use of a communicator that does not exist" in cluster.log.read_text()


@pytest.mark.parametrize(("aborted", "is_stuck"), [("1", True), ("1, 0", False)])
def test_an_abort_hangs_behind_another_communicators_kernel_unless_they_are_grouped(
    cluster, aborted, is_stuck
):
    first, _ = cluster.connected("ab")
    cluster.connect()
    first(f"launch(0), launch(1), in_background(abort, {aborted})")
    assert first("is_stuck()" if is_stuck else "threads[-1].join() or is_stuck()") == is_stuck


@pytest.mark.parametrize(("aborted", "is_stuck"), [("1, 0", True), ("0, 1", False)])
def test_even_in_a_group_an_abort_first_waits_for_its_own_launch(cluster, aborted, is_stuck):
    first, _ = cluster.connected("ab")
    cluster.connect()
    first(f"launch(0), fill_queue(), all_reduce(1), in_background(abort, {aborted})")
    assert first("is_stuck()" if is_stuck else "threads[-1].join() or is_stuck()") == is_stuck


def test_a_copy_between_pinned_buffers_waits_for_the_stream(cluster):
    first, _ = cluster.connected("ab")
    first("launch(), bool(pinned := made_by(cuda.cudaMallocHost, c_size_t(1)))")
    first("in_background(cuda.cudaMemcpyAsync, pinned, pinned, c_size_t(1), 4, stream)")
    assert first("is_stuck()")


def test_an_abort_hangs_on_a_stopped_peer_but_not_on_a_dead_one(cluster):
    first, second = cluster.connected("aa")
    os.kill(second.process.pid, signal.SIGSTOP)
    assert first("in_background(abort, 0) or is_stuck()")
    second.kill()
    assert not first("threads[-1].join() or is_stuck()")


def test_an_abort_hangs_while_a_graph_holds_the_communicator(cluster):
    (rank,) = cluster.connected("a")
    rank("cuda.cudaStreamBeginCapture(stream, 0), launch()")
    rank("cuda.cudaStreamEndCapture(stream, byref(graph := c_void_p()))")
    assert rank("in_background(abort, 0) or is_stuck()")
    rank("cuda.cudaGraphDestroy(graph)")
    assert not rank("threads[-1].join() or is_stuck()")


def test_an_abort_hangs_while_another_thread_is_blocked_in_cuda(cluster):
    first, _ = cluster.connected("ab")
    cluster.connect()
    assert first("launch(0) or in_background(result) or is_stuck()")
    assert first("in_background(abort, 1) or is_stuck()")


def test_an_illegal_address_shows_at_a_later_call_and_sticks(cluster):
    (rank,) = cluster.connected("a")
    assert rank("launch(0, c_void_p(8)), result()[0]") == (0, ILLEGAL_ADDRESS)
    assert rank("cuda.cudaGetLastError(), cuda.cudaGetLastError()") == (ILLEGAL_ADDRESS,) * 2


def test_the_host_cannot_read_device_memory(cluster):
    (rank,) = cluster.start("a")
    rank.process.communicate("ctypes.string_at(buffer, 1)\n", TIMEOUT)
    assert rank.process.returncode == -signal.SIGSEGV


def test_what_is_left_at_exit_is_a_leak(cluster):
    (rank,) = cluster.connected("a")
    rank.process.communicate("", TIMEOUT)
    assert sorted(cluster.log.read_text().splitlines()) == [
        "0 leak: communicator",
        "0 leak: device buffer",
        "0 leak: stream",
    ]
