"""The programs that users get or write: rankwatch-perf, the example, and one in C."""

import json
import re

import pytest

from tests.backends import PERF, has_real_gpu, on
from tests.harness import RANKWATCH, ROOT

EXAMPLE = ROOT / "examples/all_reduce"
C_PROGRAM = ROOT / "tests/runtime/c_program"
BUS_FACTORS = {
    "all_reduce": 1.5,
    "all_gather": 0.75,
    "reduce_scatter": 0.75,
    "alltoall": 0.75,
    "broadcast": 1,
    "reduce": 1,
    "sendrecv": 1,
}


def rows_of(job):
    return [line.split() for line in job.stdout.splitlines() if not line.startswith("#")]


@on("shm")
@pytest.mark.parametrize("collective", BUS_FACTORS)
def test_perf_has_the_columns_and_arithmetic_of_nccl_tests(backend, collective):
    flags = ["-b", 64, "-e", "1M", "-f", 128, "-n", 3, "-g", 1, "-J", "rows.json"]
    job = backend.run(4, PERF, collective, *flags).finish(0)
    assert re.search(
        r"# +size +count +type +redop +root( +time +algbw +busbw +#wrong){2}", job.stdout
    )
    assert "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : " in job.stdout
    rows = rows_of(job)
    assert [(int(row[0]), len(row), row[8]) for row in rows] == [
        (size, 13, "0") for size in (64, 8192, 1 << 20)
    ]
    assert int(rows[0][1]) == (4 if BUS_FACTORS[collective] == 0.75 else 16)
    last = json.loads((job.folder / "rows.json").read_text())["results"][-1]["out_of_place"]
    assert last["alg_bw"] == pytest.approx((1 << 20) / last["time"] / 1e3, rel=1e-3)
    assert last["bus_bw"] == pytest.approx(last["alg_bw"] * BUS_FACTORS[collective], rel=1e-3)


@on("shm", "ucc", "nccl")
def test_perf_checks_every_type_reduction_and_root(backend):
    flags = ["-b", "1K", "-e", "1K", "-d", "all", "-o", "all", "-r", "all", "-n", 1, "-z", 1]
    rows = rows_of(backend.run(2, PERF, "reduce", *flags).finish(0))
    assert len({tuple(row[2:5]) for row in rows}) == 7 * 5 * 2
    assert {(row[8], row[12]) for row in rows} == {("0", "0")}


@on("nccl")
def test_perf_notices_wrong_results(backend):
    if not backend.is_simulated:
        pytest.skip("only the simulator can be told to miscalculate")
    job = backend.run(
        2, PERF, "all_reduce", "-b", 64, "-e", 64, env={"SIMULATED_NCCL_FLIPS_A_BIT": 1}
    )
    assert "# Out of bounds values : 4 FAILED" in job.finish(1).stdout


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["nothing"],
        ["reduce", "-b", "x"],
        ["reduce", "-b", "2G"],
        ["reduce", "-g", 8],
        ["reduce", "-r", 5],
        ["reduce", "-r", "x"],
        ["reduce", "-n", "1e3"],
    ],
)
def test_perf_refuses_wrong_usage(space, words):
    assert "See `rankwatch-perf --help`" in space.command(PERF, *words).finish(2).stderr


def test_perf_reads_numbers_as_decimal(space):
    flags = ["-n", "010", "-w", "09", "-b", "010K", "-e", "0100K", "-f", "010", "-r", "00"]
    job = space.command(PERF, "reduce", "--device", "cpu", *flags).finish(0)
    assert "warmup iters: 9 iters: 10 " in job.stdout
    assert [int(row[0]) for row in rows_of(job)] == [10 << 10, 100 << 10]


@pytest.mark.parametrize("program", ["rankwatch-perf", "rankwatch-train"])
def test_the_version_is_the_launchers(space, program):
    version = space.command(RANKWATCH, "--version").finish(0).stdout
    assert space.command(PERF.with_name(program), "--version").finish(0).stdout == version


@on("shm", "ucc", "nccl")
def test_the_example(backend):
    assert backend.run(4, EXAMPLE).finish(0).stdout == "the last average is 100.5\n"


def test_a_program_runs_alone_without_the_launcher_but_not_under_another(space):
    job = space.command(EXAMPLE).finish(0)
    assert job.stdout == "the last average is 99\n"
    assert job.stderr.startswith("rankwatch: using ")
    assert "only `rankwatch run`" in space.command(EXAMPLE, env={"WORLD_SIZE": 2}).finish(1).stderr


def test_asking_for_cuda_without_a_gpu_is_a_clear_error(space):
    if has_real_gpu():
        pytest.skip("there is a GPU")
    job = space.run("-n", 2, EXAMPLE, env={"RANKWATCH_DEVICE": "cuda"}).finish(1)
    assert re.search("CUDA was asked for, but .*; ask for cpu or auto", job.stderr)
    assert (
        "takes auto, cpu or cuda"
        in space.command(EXAMPLE, env={"RANKWATCH_DEVICE": "gpu"}).finish(1).stderr
    )


@on("shm", "ucc", "nccl")
def test_the_c_api(backend):
    assert backend.run(2, C_PROGRAM).finish(0).stdout == "status 0\n" * 2


@on("shm")
@pytest.mark.parametrize(
    ("how", "status", "cause"),
    [("kill", 137, "was killed by SIGKILL"), ("abort", 1, "gave up: on purpose")],
)
def test_the_c_api_tells_the_cause_of_an_abort(backend, how, status, cause):
    job = backend.run(2, C_PROGRAM, how).finish(status)
    assert f"rank 1 {cause}" in job.stdout
    assert [job.rank(rank)["declared_done"] for rank in range(2)] == [True, False]
