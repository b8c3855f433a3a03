"""Installs rankwatch, with the libraries that it needs, into a folder that can then be moved.

Usage: ./bazelw run //:install -- PREFIX
"""

import argparse
import os
import re
import sys
from pathlib import Path

from development_files import install_development_files
from licences import install_licences
from relocation import BUILD_PREFIX, relocate

PRIVATE_LIBRARIES = Path("lib/rankwatch")
# UCC and UCX load these from beside themselves. Their CUDA parts are left out: GPUs use NCCL.
MODULES = ["ucc/libucc_*.so", "ucx/libuct_*.so.0"]
LEFT_OUT = re.compile("cuda|nccl|gda")


def built_files(prefix: Path) -> dict[Path, Path]:
    """The files of //:dist, by their places under `prefix`."""
    files = [path for path in Path("dist").rglob("*") if path.is_file()]
    return {prefix / path.relative_to("dist"): path for path in files}


def install(prefix: Path) -> None:
    files = built_files(prefix)
    files |= {prefix / "include/rankwatch" / path: path for path in Path("proto").glob("*.proto")}
    files |= {
        prefix / PRIVATE_LIBRARIES / path.parent.name / path.name: path
        for pattern in MODULES
        for path in (BUILD_PREFIX / "lib").glob(pattern)
        if not LEFT_OUT.search(path.name)
    }
    carried = relocate(files, prefix / PRIVATE_LIBRARIES)
    install_licences(carried, prefix / "share/rankwatch/licences")
    install_development_files(prefix)


def users_path(word: str) -> Path:
    """Bazel starts us among the build's files, and says where the user was."""
    return Path(os.environ.get("BUILD_WORKING_DIRECTORY", ""), word)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./bazelw run //:install --")
    parser.add_argument("prefix", metavar="PREFIX", type=users_path, help="where to install")
    prefix = parser.parse_args().prefix
    try:
        install(prefix)
    except OSError as error:
        sys.exit(f"Cannot install into {prefix}: {error}. Choose a folder that you can write to.")
    print(f"Installed {prefix / 'bin/rankwatch'}")


if __name__ == "__main__":
    main()
