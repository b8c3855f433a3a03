"""A restart waits until the (simulated) driver has freed what the old ranks held."""

from tests.backends import SIMULATOR

GIB = 1 << 30


def fail_holding_memory(space, *flags):
    (space.folder / "nvml").write_text(f"process 0 1 {9 * GIB} 0\n")  # Not the job's.
    script = space.script(f"""
        print("attempt", attempt)
        if attempt == 0:
            with open("nvml", "a") as f: f.write(f"process 1 {{os.getpid()}} {2 * GIB} 0\\n")
            sys.exit(3)
    """)
    env = {"LD_LIBRARY_PATH": SIMULATOR, "SIMULATED_NVML_STATE": "nvml"}
    return space.run("--max-restarts", 1, *flags, script, env=env)


def test_the_restart_follows_the_release(space):
    job = fail_holding_memory(space)
    job.expect("waiting for the driver to free .* 2.0 GiB on GPU 1\n", stream="stderr")
    assert job.stdout == "attempt 0\n"
    (space.folder / "nvml").write_text(f"process 0 1 {9 * GIB} 0\n")
    assert job.finish(0).stdout == "attempt 0\nattempt 1\n"
    assert "although" not in job.stderr


def test_the_wait_has_a_deadline(space):
    job = fail_holding_memory(space, "--shutdown-timeout", 1).finish(0)
    assert "restarting although the last attempt's processes still hold 2.0 GiB" in job.stderr
