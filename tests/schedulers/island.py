"""A private network, where examples run with their own host names and fixed ports."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import RANKWATCH

PATH = f"{RANKWATCH.parent}:{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/bin"
UNSHARE = ["unshare", "--net", "--mount", "--pid", "--kill-child", "--mount-proc"]

# Each rank sends its place to rank 0, which prints them all.
ROLL_CALL = """
import socket
store = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
places = [f"{rank}@{os.environ['GROUP_RANK']}"]
if rank == 0:
    with socket.create_server(("", store[1])) as server:
        while len(places) < int(os.environ["WORLD_SIZE"]):
            with server.accept()[0] as peer:
                places.append(peer.makefile().read())
    print("present:", *sorted(places, key=lambda place: int(place.split("@")[0])))
else:
    while (link := socket.socket()).connect_ex(store) != 0: time.sleep(0.01)
    link.sendall(places[0].encode())
    link.close()
"""


def roll_of(nodes, ranks_per_node):
    places = (f"{rank}@{rank // ranks_per_node}" for rank in range(nodes * ranks_per_node))
    return f"present: {' '.join(places)}\n"


class Island:
    """Has only a loopback device, which answers to `hosts`. Its processes end with the test."""

    def __init__(self, space, *hosts):
        if subprocess.run([*UNSHARE, "true"], capture_output=True, check=False).returncode != 0:
            pytest.skip("a private network needs root")
        self.space = space
        addresses = {host: f"192.0.2.{i}" for i, host in enumerate([*hosts, os.uname()[1]], 1)}
        lines = [f"{address} {host}\n" for host, address in addresses.items()]
        (space.folder / "hosts").write_text("127.0.0.1 localhost\n" + "".join(lines))
        steps = ["ip link set lo up", "mount --bind hosts /etc/hosts"]
        steps += [f"ip address add {address}/32 dev lo" for address in addresses.values()]
        # As the first process, the shell also reaps the orphans.
        steps += ["echo ready", "sleep infinity & wait"]
        self._keeper = space.command(*UNSHARE, "sh", "-ec", "\n".join(steps), env={"PATH": PATH})
        self._keeper.expect("ready")

    def command(self, *command, env=None):
        keeper = self._keeper.pid
        enter = ["nsenter", f"--target={keeper}", "--net", "--mount", "--wd"]
        enter += [f"--pid=/proc/{keeper}/ns/pid_for_children"]
        env = {"PATH": PATH, "HOME": self.space.folder, **(env or {})}
        return self.space.command(*enter, *command, env=env)
