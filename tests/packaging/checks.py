"""What must hold of rankwatch however it was installed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

BUILD_PREFIX = Path(sys.prefix)
# Not the build's compilers or Python, but those that a user's machine has.
HOST = {"PATH": "/usr/bin:/bin"}
CRASH = """
import ctypes, os, time, rankwatch
rankwatch.step(7)
ctypes.string_at(0) if os.environ["RANK"] == "1" else time.sleep(60)
"""


def without_the_build():
    """A command prefix that hides every environment, and all that was built, from that command."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    hide = [*unshare, "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', BUILD_PREFIX.parent]
    if subprocess.run([*hide, "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("hiding the build environment needs user namespaces")
    return hide


def make_virtualenv(folder):
    """From the host's Python, which outlives the build environment."""
    if not os.access("/usr/bin/python3", os.X_OK):
        pytest.skip("this needs the host's python3")
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", folder], check=True)
    return folder


def pip(virtualenv, *words):
    command = [sys.executable, "-m", "pip", "--python", virtualenv / "bin/python", *words]
    subprocess.run([*command, "--quiet", "--disable-pip-version-check"], check=True)


def check_installation(space, prefix):
    """`prefix` crashes, explains and trains, with nothing of the build in sight."""

    def rankwatch(*words):
        return space.command(*without_the_build(), prefix / "bin/rankwatch", *words, env=HOST)

    (space.folder / "crash.py").write_text(CRASH)
    report = rankwatch("run", "-n", 2, "crash.py").finish(139).stderr
    assert "rank 1 crashed at step 7: SIGSEGV" in report
    assert re.search(r"<module> +crash.py:4", report)
    assert "crash.py" in rankwatch("report", "--format", "html").finish(0).stdout
    assert (space.folder / rankwatch("bundle").finish(0).stdout.strip()).is_file()
    train = [prefix / "bin/rankwatch-train", "cnn", "--steps", 2]
    assert "step 2/2" in rankwatch("run", "--emulate-nodes", 2, *train).finish(0).stdout
