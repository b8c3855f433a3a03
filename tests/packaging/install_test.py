"""An installation that has been moved away from where it was made, and projects that link it."""

import re
import shlex
import shutil
import subprocess

import pytest

from tests.harness import FAULT, ROOT, SANITIZED
from tests.packaging.checks import BUILD_PREFIX, HOST

pytestmark = pytest.mark.skipif(SANITIZED, reason="the sanitizers bring libraries of their own")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    subprocess.run([ROOT / "install", folder / "first"], check=True)
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def prefix(installed):
    """No linker can name this path, but the programs must work from it."""
    yield (awkward := installed.rename(installed.with_name("moved: with spaces")))
    awkward.rename(installed)


def compiler(name):
    """The host's, whose C++ library is likely older than ours, or else the build's."""
    return (
        shutil.which(name, path=HOST["PATH"]) or BUILD_PREFIX / f"bin/x86_64-conda-linux-gnu-{name}"
    )


def flags_of(space, prefix):
    settings = {"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"}
    job = space.command("pkg-config", "--cflags", "--libs", "rankwatch", env=settings)
    return shlex.split(job.finish(0).stdout)


def test_a_moved_installation_captures_a_crash(space, prefix):
    job = space.command(prefix / "bin/rankwatch", "run", "-n", 2, FAULT, "NullRead", 1).finish(139)
    assert "#0 faults::ReadNull()" in job.stderr


def test_a_moved_installation_trains(space, prefix):
    train = [prefix / "bin/rankwatch-train", "cnn", "--steps", 2]
    job = space.command(prefix / "bin/rankwatch", "run", "-n", 2, *train)
    assert "step 2/2" in job.finish(0).stdout


def libraries_of(path):
    listing = subprocess.run(["ldd", path], check=True, capture_output=True, text=True).stdout
    return dict(re.findall(r"(\S+) => (.*?) ?(?:\(0x\w+\))?\n", listing))


def test_needs_only_the_c_library_of_the_host(prefix):
    glibc = {"libc.so.6", "libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"}
    for small in ("bin/rankwatch", "lib/rankwatch/librankwatch_shim.so"):
        assert libraries_of(prefix / small).keys() <= glibc
    for program in [*(prefix / "libexec").iterdir(), *(prefix / "bin").iterdir()]:
        found = libraries_of(program)
        assert {name for name, path in found.items() if not path.startswith(str(prefix))} <= glibc


def test_a_c_program_builds_with_pkg_config_and_runs_across_nodes(space, installed):
    source = ROOT / "tests/runtime/c_program.c"
    space.command(compiler("gcc"), source, *flags_of(space, installed)).finish(0)
    settings = {"RANKWATCH_DEVICE": "cpu", "LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": "loaded"}
    job = space.command(
        installed / "bin/rankwatch", "run", "--emulate-nodes", 2, "./a.out", env=settings
    )
    assert job.finish(0).stdout == "status 0\n" * 2
    loaded = [
        path
        for log in space.folder.glob("loaded.*")
        for path in re.findall("calling init: (.*)", log.read_text())
    ]
    for name in ("libucc_tl_ucp.so", "libucp.so.0", "libgrpc++.so"):
        assert {path.startswith(str(installed)) for path in loaded if name in path} == {True}


def test_a_cpp_project_builds_with_cmake_and_is_aborted_cleanly(space, installed):
    (project := space.folder / "project").mkdir()
    for name in ("CMakeLists.txt", "all_reduce.cc"):
        shutil.copy(ROOT / "examples" / name, project)
    settings = {"CXX": compiler("g++"), "CMAKE_PREFIX_PATH": installed}
    space.command("cmake", "-GNinja", "-S", project, "-B", "build", env=settings).finish(0)
    space.command("cmake", "--build", "build").finish(0)

    run = [installed / "bin/rankwatch", "run", "-n", 3]
    assert "the last average is 100\n" in space.command(*run, "build/all_reduce").finish(0).stdout
    job = space.command(*run, "--inject", "kill:rank=2,step=50", "build/all_reduce").finish(137)
    assert "ABORTED: rank 2 was killed" in job.stderr
    assert "aborted and drained" in job.stderr


def test_cmake_refuses_a_request_for_a_later_version(space, installed):
    (space.folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(p NONE)\n"
        "find_package(rankwatch 999 REQUIRED)\n"
    )
    job = space.command("cmake", "-GNinja", "-B", "build", env={"CMAKE_PREFIX_PATH": installed})
    assert "rankwatch-config.cmake, version: " in job.finish(1).stderr


def test_a_trainer_builds_against_the_installed_headers_alone(space, installed):
    source = ROOT / "examples/classifier.cc"
    flags = ["-std=c++20", "-Wall", "-Werror", *flags_of(space, installed)]
    space.command(compiler("g++"), source, *flags).finish(0)
    run = [installed / "bin/rankwatch", "run", "-n", 2, "./a.out"]
    (loss,) = re.findall(r"step 200/200.*loss ([\d.]+)", space.command(*run).finish(0).stdout)
    assert float(loss) < 0.3
    assert "resumed from step 200" in space.command(*run).finish(0).stdout
