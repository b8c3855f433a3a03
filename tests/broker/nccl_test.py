"""The real NCCL, which makes ids and tells its version without a GPU."""

import re
import socket
import struct
import subprocess
from pathlib import Path

from tests.harness import ROOT

FETCH = ROOT / "tests/broker/fetch_nccl_ids"


def test_all_ranks_get_nccls_id_and_a_restart_gets_a_new_one(space):
    script = space.script(f"""
        subprocess.run(["{FETCH}", "60000", "world"], check=True)
        touch(f"{{attempt}}.{{rank}}")
        for peer in range(4): await_file(f"{{attempt}}.{{peer}}")
        sys.exit(1 - attempt)
    """)
    job = space.run("-n", 4, "--max-restarts", 1, script).finish(0)
    ids = [re.findall(rf"^{attempt} \d world (\w+)$", job.stdout, re.M) for attempt in (0, 1)]
    assert [(len(found), len(set(found))) for found in ids] == [(4, 1), (4, 1)]
    assert ids[0] != ids[1]
    unique_id = bytes.fromhex(ids[0][0])
    assert len(unique_id) == 128
    # After 8 random bytes comes the address at which the first rank listens.
    assert struct.unpack_from("H2x4s", unique_id, 8) == (
        socket.AF_INET,
        socket.inet_aton("127.0.0.1"),
    )


def test_the_report_has_the_versions_that_the_libraries_headers_give(space):
    listing = subprocess.run(["ldd", FETCH], check=True, capture_output=True, text=True).stdout
    folder = Path(re.search(r"=> (\S+)/libnccl", listing)[1])

    def version(header, *macros):
        text = (folder.parent / "include" / header).read_text()
        return [int(re.search(rf"#define\s+{macro}\s+(\d+)", text)[1]) for macro in macros]

    (cuda,) = version("cuda_runtime_api.h", "CUDART_VERSION")
    expected = {
        "NCCL": version("nccl.h", "NCCL_MAJOR", "NCCL_MINOR", "NCCL_PATCH"),
        "CUDA runtime": [cuda // 1000, cuda % 1000 // 10],
    }
    if (folder / "libcudnn.so").exists():
        expected["cuDNN"] = version(
            "cudnn_version.h", "CUDNN_MAJOR", "CUDNN_MINOR", "CUDNN_PATCHLEVEL"
        )
    script = space.script(f"""
        import ctypes
        for name in ("nccl", "cudart", "cudnn"):
            if os.path.exists(path := f"{folder}/lib{{name}}.so"): ctypes.CDLL(path)
        ctypes.string_at(0)
    """)
    versions = space.run(script).finish(139).report()["nodes"][0]["host"]["versions"]
    assert (
        versions.items()
        >= {name: ".".join(map(str, parts)) for name, parts in expected.items()}.items()
    )
