"""Linux namespaces that last as long as the test, however it ends."""

import subprocess

import pytest

SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


class Namespaces:
    """New ones of these `kinds`, as unshare names them. A command runs there after `enter`."""

    def __init__(self, space, *kinds):
        flags = [f"--{kind}" for kind in kinds]
        unshare = ["unshare", *flags, *(["--kill-child", "--mount-proc"] if "pid" in kinds else [])]
        if subprocess.run([*unshare, "true"], capture_output=True, check=False).returncode != 0:
            pytest.skip("namespaces need root")
        self._space = space
        # As the first process of a PID namespace, the shell also reaps the orphans.
        keeper = space.command(*unshare, "sh", "-c", "echo ready; sleep infinity & wait")
        keeper.expect("ready")
        self.pid = keeper.pid
        own_pids = f"--pid=/proc/{self.pid}/ns/pid_for_children"
        self.enter = ["nsenter", f"--target={self.pid}", *(["--wd"] if "mount" in kinds else [])]
        self.enter += [own_pids if flag == "--pid" else flag for flag in flags]

    def configure(self, *steps):
        """Runs lines of shell."""
        script = "\n".join(steps)
        self._space.command(*self.enter, "sh", "-ec", script, env={"PATH": SYSTEM_PATH}).finish(0)
