import os
import re
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.backends", "tests.harness")

from tests.backends import Backend  # noqa: E402
from tests.harness import Workspace, wait_until  # noqa: E402


@pytest.fixture
def space(tmp_path):
    workspace = Workspace(tmp_path)
    yield workspace
    for job in workspace.jobs:
        job.kill_everything()


@pytest.fixture
def backend(request, space):
    backend = Backend(request.param, space)
    yield backend
    backend.check_log()


@pytest.fixture
def small_disk():
    """Gives a command prefix that mounts a 1 MiB file system at a path, for that command alone."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    probe = [*unshare, "mount", "-t", "tmpfs", "none", "/dev/shm"]
    if subprocess.run(probe, capture_output=True, check=False).returncode != 0:
        pytest.skip("mounting a small disk needs user namespaces")
    script = 'mount -t tmpfs -o size=1m none "$0" && exec "$@"'
    return lambda path: [*unshare, "sh", "-c", script, path]


@pytest.fixture
def cgroup(space):
    """Makes a version-1 control group below our own, for one controller."""
    made = []

    def make(controller):
        own = re.search(rf"(?m)^\d+:{controller}:/(.*)", Path("/proc/self/cgroup").read_text())
        try:
            folder = Path("/sys/fs/cgroup", controller, own[1], f"rankwatch-test-{os.getpid()}")
            folder.mkdir()
        except (TypeError, OSError):
            pytest.skip(f"this needs root, and the {controller} controller of cgroup v1")
        made.append(folder)
        return folder

    yield make
    for folder in made:
        if (folder / "freezer.state").exists():
            (folder / "freezer.state").write_text("THAWED")
        for job in space.jobs:
            job.kill_everything()
        wait_until(lambda folder=folder: not (folder / "tasks").read_text(), "an empty group")
        folder.rmdir()


@pytest.fixture
def memory_cgroup(cgroup):
    """Gives the file through which a process joins a group with that many bytes."""

    def make(limit):
        folder = cgroup("memory")
        (folder / "memory.limit_in_bytes").write_text(str(limit))
        (folder / "memory.swappiness").write_text("0")
        return folder / "cgroup.procs"

    return make
