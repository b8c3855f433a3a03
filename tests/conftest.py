import subprocess

import pytest

pytest.register_assert_rewrite("tests.backends", "tests.harness")

from tests.backends import Backend  # noqa: E402
from tests.harness import Workspace  # noqa: E402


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
