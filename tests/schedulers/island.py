"""A private network, where examples run with their own host names and fixed ports."""

import os
import sys
from pathlib import Path

from tests.harness import RANKWATCH
from tests.namespaces import SYSTEM_PATH, Namespaces

PATH = f"{RANKWATCH.parent}:{Path(sys.executable).parent}:{SYSTEM_PATH}"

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
        self._namespaces = Namespaces(space, "net", "mount", "pid")
        self.space = space
        addresses = {host: f"192.0.2.{i}" for i, host in enumerate([*hosts, os.uname()[1]], 1)}
        lines = [f"{address} {host}\n" for host, address in addresses.items()]
        (space.folder / "hosts").write_text("127.0.0.1 localhost\n" + "".join(lines))
        self._namespaces.configure(
            "ip link set lo up",
            "mount --bind hosts /etc/hosts",
            *(f"ip address add {address}/32 dev lo" for address in addresses.values()),
        )

    def command(self, *command, env=None):
        env = {"PATH": PATH, "HOME": self.space.folder, **(env or {})}
        return self.space.command(*self._namespaces.enter, *command, env=env)
