"""The wheel, in an empty virtualenv."""

import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.harness import ROOT, SANITIZED
from tests.packaging.checks import HOST, check_installation, make_virtualenv, pip

pytestmark = pytest.mark.skipif(SANITIZED, reason="the sanitizers bring libraries of their own")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    command = [ROOT / "wheel", tmp_path_factory.mktemp("wheel")]
    return Path(subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip())


@pytest.fixture(scope="module")
def virtualenv(wheel, tmp_path_factory):
    folder = make_virtualenv(tmp_path_factory.mktemp("virtualenv"))
    pip(folder, "install", "--no-index", wheel)
    return folder


def test_works_without_the_build_environment(space, virtualenv):
    check_installation(space, virtualenv)


def test_is_named_for_its_version_and_glibc_2_28(space, wheel, virtualenv):
    version = space.command(virtualenv / "bin/rankwatch", "--version").finish(0).stdout.split()[1]
    assert wheel.name == f"rankwatch-{version}-py3-none-manylinux_2_28_x86_64.whl"
    # This checks each file against its hash.
    space.command(sys.executable, "-m", "wheel", "unpack", wheel).finish(0)


def test_carries_the_licence_of_each_library(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    licensed = {name.split("/")[3] for name in names if ".dist-info/licenses/licences/" in name}
    carried = {"libabseil", "libgrpc", "libprotobuf", "openssl", "elfutils", "libunwind", "ucx"}
    assert licensed >= carried | {"onednn", "libstdcxx", "libarchive", "cli11"}
    assert not [name for name in names if re.search(r"/lib(cuda|nccl\.|cudnn|nvidia)", name)]


def test_leaks_no_library_into_a_rank(space, virtualenv):
    script = space.script(
        """
        print(*[f"{name}={value}" for name, value in os.environ.items() if name.startswith("LD_")])
        print(open("/proc/self/maps").read())
        """
    )
    job = space.command(virtualenv / "bin/rankwatch", "run", script, env=HOST).finish(0)
    variables, maps = job.stdout.split("\n", 1)
    shim = f"{virtualenv}/lib/rankwatch/librankwatch_shim.so"
    assert variables == f"LD_PRELOAD={shim}"
    assert set(re.findall(rf"{virtualenv}/\S+", maps)) == {shim}
    # A conda environment's own programs search this folder.
    assert [path.name for path in virtualenv.glob("lib/*.so*")] == ["librankwatch.so"]


def test_ranks_get_its_python_unless_another_is_active(space, virtualenv):
    script = space.script("print(sys.prefix)")

    def python_with(env):
        job = space.command(virtualenv / "bin/rankwatch", "run", script, env=env)
        return job.finish(0).stdout.strip()

    assert python_with(HOST) == str(virtualenv)
    assert python_with({"PATH": f"{sys.prefix}/bin"}) == sys.prefix
    (mark := virtualenv / "pipx_metadata.json").touch()
    try:
        assert python_with(HOST) == "/usr"
    finally:
        mark.unlink()


def test_the_package_imports_outside_the_launcher(space, virtualenv):
    code = "import rankwatch; rankwatch.step(1); print(rankwatch.should_stop())"
    assert space.command(virtualenv / "bin/python", "-c", code).finish(0).stdout == "False\n"


def test_uninstalling_leaves_no_file(tmp_path, wheel):
    def files():
        return {path for path in tmp_path.rglob("*") if path.is_file()}

    make_virtualenv(tmp_path)
    before = files()
    pip(tmp_path, "install", "--no-index", wheel)
    pip(tmp_path, "uninstall", "--yes", "rankwatch")
    assert files() == before
