"""All back ends pass the one suite in conformance.cc."""

import pytest

from tests.backends import on
from tests.harness import ROOT

CONFORMANCE = ROOT / "tests/runtime/conformance"


def run_suite(backend, ranks):
    job = backend.run(ranks, CONFORMANCE, "--gtest_brief=1")
    job.process.wait(300)
    assert job.process.returncode == 0, job.stdout[-5000:] + job.stderr
    job.finish(0)
    assert "ERROR" not in job.stdout + job.stderr
    assert job.stdout.count("[  PASSED  ] 14 tests") == ranks
    assert job.stdout.count("left: OK; then a barrier: FAILED_PRECONDITION") == ranks
    return job


@on("shm")
@pytest.mark.parametrize("ranks", [1, 2, 3, 7])
def test_shared_memory(backend, ranks):
    assert f"a group of {ranks} uses shm" in run_suite(backend, ranks).stdout


@on("ucc")
@pytest.mark.parametrize("ranks", [2, 6])
def test_ucc_between_nodes_and_shared_memory_within_one(backend, ranks):
    job = run_suite(backend, ranks)
    assert f"a group of {ranks} uses ucc" in job.stdout
    assert f"a group of {ranks // 2} uses shm" in job.stdout


@pytest.mark.parametrize(
    ("backend", "ranks"), [("nccl", 1), ("nccl", 3), ("nccl-hosts", 2)], indirect=["backend"]
)
def test_nccl(backend, ranks):
    assert f"a group of {ranks} uses nccl" in run_suite(backend, ranks).stdout
