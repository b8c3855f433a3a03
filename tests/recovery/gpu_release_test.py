"""A restart waits until the (simulated) driver has freed what the old ranks held."""

import pytest

from tests.backends import SIMULATOR
from tests.namespaces import Namespaces

GIB = 1 << 30
STRANGER = f"process 1 1 {9 * GIB} 0\n"


@pytest.fixture(params=["host", "container"])
def fail_holding_memory(request, space):
    """In a container, the driver knows a process by another pid."""
    in_container = request.param == "container"
    under = Namespaces(space, "pid", "mount").enter if in_container else ()
    (space.folder / "nvml").write_text(STRANGER)
    script = space.script(f"""
        print("attempt", attempt)
        if attempt == 0:
            pid = os.getpid() + {70000 if in_container else 0}
            with open("nvml", "a") as f:
                f.write(f"process 1 {{pid}} {2 * GIB} 0\\nprocess 0 2 {GIB} 0\\n")
            sys.exit(3)
    """)
    env = {"LD_LIBRARY_PATH": SIMULATOR, "SIMULATED_NVML_STATE": "nvml", "CUDA_VISIBLE_DEVICES": 1}
    return lambda *flags: space.run("--max-restarts", 1, *flags, script, env=env, under=under)


def test_the_restart_follows_the_release(space, fail_holding_memory):
    job = fail_holding_memory()
    job.expect(
        "waiting for the driver to free the last attempt's 2.0 GiB on GPU 1\n", stream="stderr"
    )
    assert job.stdout == "attempt 0\n"
    (space.folder / "nvml").write_text(STRANGER)
    assert job.finish(0).stdout == "attempt 0\nattempt 1\n"
    assert "although" not in job.stderr


def test_the_wait_has_a_deadline(fail_holding_memory):
    job = fail_holding_memory("--shutdown-timeout", 1).finish(0)
    assert "restarting although the last attempt's processes still hold 2.0 GiB" in job.stderr
