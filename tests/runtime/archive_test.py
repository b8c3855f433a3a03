"""The archive for GPU machines. Here the simulator stands where their CUDA would be."""

import re
import subprocess

import pytest

from tests.harness import ROOT, SANITIZED


@pytest.mark.skipif(SANITIZED, reason="the sanitizers bring libraries of their own")
def test_is_small_and_runs_with_nothing_from_the_build(tmp_path):
    archive = tmp_path / "tests.tar.gz"
    subprocess.run([ROOT / "gpu_archive", archive], check=True)
    assert archive.stat().st_size < 40 << 20
    subprocess.run(["tar", "xf", archive], cwd=tmp_path, check=True)
    folder = tmp_path / "rankwatch-gpu-tests"
    assert not list(folder.rglob("libcuda*")), "the simulator must not ship"
    for program in ("python/bin/python", "tests/runtime/conformance", "dist/libexec/rw-agent"):
        listing = subprocess.run(
            ["ldd", folder / program], check=True, capture_output=True, text=True
        )
        assert all(
            re.match(f"{folder}|/lib|/usr/lib", path)
            for path in re.findall(r"=> (\S+)", listing.stdout)
        )

    command = [
        folder / "run",
        "-k",
        "sticky_error or test_nccl or (f1 and abort_test and nccl) or (same_bytes and nccl)",
    ]
    settings = {
        "PATH": "/usr/bin:/bin",
        "CUDA_VISIBLE_DEVICES": "0",
        "LD_LIBRARY_PATH": str(ROOT / "tests/simulated_gpu"),
    }
    result = subprocess.run(command, env=settings, capture_output=True, text=True, check=False)
    assert re.search(r"\b13 passed", result.stdout), result.stdout + result.stderr
