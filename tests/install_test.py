"""The demo, and an installation that has been moved away from where it was made."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import FAULT, ROOT, SANITIZED


def test_the_demo_crashes_reports_and_recovers(space):
    from_runfiles = ["sh", "-c", f'cd "{ROOT}" && exec ./demo']
    job = space.command(*from_runfiles, env={"BUILD_WORKING_DIRECTORY": space.folder}).finish(0)
    assert "rank 2 crashed at step 130: SIGSEGV, read of null pointer" in job.stderr
    assert re.search(r"#\d+ .*Compute.* trainer.cc:\d+", job.stderr)
    assert re.search(r"(?s)resumed from step 100\n.*step 300/300.*test accuracy", job.stdout)


def test_the_example_of_the_readme_gives_its_report(space):
    job = space.run("-n", 4, ROOT / "examples/embedding_crash").finish(139)
    assert "rank 2 crashed at step 101: SIGSEGV, read of null pointer" in job.stderr
    assert re.search(r"#0 Embedding::UpdateRow\(long\) +embedding_crash.cc:\d+", job.stderr)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    subprocess.run([ROOT / "install", folder / "first"], check=True)
    return (folder / "first").rename(folder / "moved: with spaces")


def test_a_moved_installation_captures_a_crash(space, prefix):
    job = space.command(prefix / "bin/rankwatch", "run", "-n", 2, FAULT, "NullRead", 1).finish(139)
    assert "#0 faults::ReadNull()" in job.stderr


def test_a_moved_installation_trains(space, prefix):
    train = [prefix / "bin/rankwatch-train", "cnn", "--steps", 2]
    assert (
        "step 2/2"
        in space.command(prefix / "bin/rankwatch", "run", "-n", 2, *train).finish(0).stdout
    )


def libraries_of(path):
    listing = subprocess.run(["ldd", path], check=True, capture_output=True, text=True).stdout
    return dict(re.findall(r"(\S+) => (.*?) ?(?:\(0x\w+\))?\n", listing))


@pytest.mark.skipif(SANITIZED, reason="the sanitizers bring libraries of their own")
def test_needs_only_the_c_library_of_the_host(prefix):
    glibc = {"libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"}
    for small in ("bin/rankwatch", "lib/rankwatch/librankwatch_shim.so"):
        assert libraries_of(prefix / small).keys() <= glibc
    for program in [*(prefix / "libexec").iterdir(), *(prefix / "bin").iterdir()]:
        found = libraries_of(program)
        assert {name for name, path in found.items() if not path.startswith(str(prefix))} <= glibc


@pytest.mark.skipif(SANITIZED, reason="the sanitizers bring libraries of their own")
def test_a_c_program_builds_against_it_and_runs_across_nodes(space, prefix):
    link = space.folder / "prefix"  # No linker can name a path with a colon.
    link.symlink_to(prefix)
    (compiler,) = Path(sys.executable).parent.glob("*-conda-linux-gnu-gcc")
    flags = [f"-I{link}/include", f"-L{link}/lib", f"-Wl,-rpath,{link}/lib", "-lrankwatch"]
    space.command(compiler, ROOT / "tests/runtime/c_program.c", *flags).finish(0)
    settings = {"RANKWATCH_DEVICE": "cpu", "LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": "loaded"}
    job = space.command(
        prefix / "bin/rankwatch", "run", "--emulate-nodes", 2, "./a.out", env=settings
    )
    assert job.finish(0).stdout == "status 0\n" * 2
    loaded = [
        path
        for log in space.folder.glob("loaded.*")
        for path in re.findall("calling init: (.*)", log.read_text())
    ]
    for name in ("libucc_tl_ucp.so", "libucp.so.0", "libgrpc++.so"):
        assert {path.startswith(sys.prefix) for path in loaded if name in path} == {False}
