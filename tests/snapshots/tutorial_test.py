"""Runs the commands of the tutorial, and compares their output with what it shows."""

import re
import shlex
import shutil
import subprocess

from tests.harness import ROOT, TIMEOUT
from tests.snapshots.jobs import ACTIVE


def test_each_command_prints_what_the_tutorial_shows(space):
    shutil.copy(ROOT / "examples/hugging_face_gpt.py", space.folder)
    text = (ROOT / "docs/tutorial.md").read_text()
    commands = re.findall(r"(?m)^\$ rankwatch (.*)\n((?:[^$`].*\n)*)", text)
    assert len(commands) == text.count("$ ")
    digests = []
    for command, shown in commands:
        env = ACTIVE | {"HOME": space.folder}
        job = space.rankwatch(*shlex.split(command), env=env, stderr=subprocess.STDOUT)
        status = job.process.wait(3 * TIMEOUT)
        output = job.finish(status).stdout
        is_failed_run = command.startswith("run ") and "digest of the weights" not in shown
        assert (status != 0) == is_failed_run, output
        for line in shown.splitlines():
            pattern = ".*".join(map(re.escape, line.split("…")))
            assert re.search(f"(?m)^{pattern}$", output), f"no {line!r} in:\n{output}"
        digests += re.findall(r"digest of the weights: (\w+)", output)
    assert digests == digests[:1] * 3
