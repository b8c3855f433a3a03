"""Installs rankwatch, with the libraries that it needs, into a folder that can then be moved.

Usage: ./bazelw run //:install -- PREFIX
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

BUILD_PREFIX = Path(sys.prefix).resolve()
PRIVATE_LIBRARIES = Path("lib/rankwatch")


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def needed_libraries(program: Path) -> dict[str, Path]:
    """The build environment's libraries that `program` loads, by the name that it asks for."""
    listing = subprocess.run(["ldd", program], check=True, capture_output=True, text=True).stdout
    found = {name: Path(path) for name, path in re.findall(r"(\S+) => (/.*) \(0x", listing)}
    return {name: path for name, path in found.items() if BUILD_PREFIX in path.resolve().parents}


def set_search_path(path: Path, search_path: str | None) -> None:
    # RPATH, unlike RUNPATH, wins over the LD_LIBRARY_PATH that a user sets for the ranks.
    change = ["--force-rpath", "--set-rpath", search_path] if search_path else ["--remove-rpath"]
    subprocess.run([BUILD_PREFIX / "bin/patchelf", *change, path], check=True)


def place(source: Path, target: Path, *, mode: int, search_path: str | None = None) -> None:
    """Replaces `target` in one step, so that a job which is using the old file goes on."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        copy = Path(shutil.copyfile(source, Path(folder, target.name)))
        if is_elf(copy):
            set_search_path(copy, search_path)
        copy.chmod(mode)
        copy.replace(target)


def install(prefix: Path) -> None:
    libraries: dict[str, Path] = {}
    for source in sorted(path for path in Path("dist").rglob("*") if path.is_file()):
        relative = source.relative_to("dist")
        needed = needed_libraries(source) if is_elf(source) else {}
        libraries |= needed
        place(
            source,
            prefix / relative,
            mode=0o755 if is_elf(source) else 0o644,
            search_path=f"$ORIGIN/../{PRIVATE_LIBRARIES}" if needed else None,
        )
    for name, source in libraries.items():
        place(source, prefix / PRIVATE_LIBRARIES / name, mode=0o755, search_path="$ORIGIN")
    for source in Path("proto").glob("*.proto"):
        place(source, prefix / "include/rankwatch" / source, mode=0o644)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./bazelw run //:install --")
    parser.add_argument("prefix", metavar="PREFIX", type=Path, help="the folder to install into")
    # Bazel starts us among the build's files, and says where the user was.
    prefix = Path(os.environ.get("BUILD_WORKING_DIRECTORY", ""), parser.parse_args().prefix)
    try:
        install(prefix)
    except OSError as error:
        sys.exit(f"Cannot install into {prefix}: {error}. Choose a folder that you can write to.")
    print(f"Installed {prefix / 'bin/rankwatch'}")


if __name__ == "__main__":
    main()
