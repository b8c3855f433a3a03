"""Writes a wheel: the Python package, and the whole installation as its data.

pip then puts bin/, lib/ and the rest at the top of the environment, so `rankwatch` is the native
program, and starts no Python of its own.

Usage: ./bazelw run //:wheel -- FOLDER
"""

import argparse
import base64
import hashlib
import re
import stat
import sys
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path

from backend import metadata, project_version
from install import PRIVATE_LIBRARIES, install, users_path
from relocation import binutil, is_elf, replacing

WHEEL = "Wheel-Version: 1.0\nGenerator: rankwatch\nRoot-Is-Purelib: false\nTag: {}\n"


def files_below(folder: Path, name: str) -> dict[str, Path]:
    """By their names in the wheel, where the folder is `name`."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {f"{name}/{path.relative_to(folder)}": path for path in files}


def platform_tag(files: Iterable[Path]) -> str:
    """Names the newest glibc whose symbols any of the files needs."""
    needs = binutil("readelf", "--version-info", *filter(is_elf, files))
    minor = max(map(int, re.findall(r"Name: GLIBC_2\.(\d+)", needs)))
    return f"manylinux_2_{minor}_x86_64"


def write_archive(path: Path, files: dict[str, Path], record: str) -> None:
    def add(name: str, data: bytes, mode: int) -> str:
        entry = zipfile.ZipInfo(name)  # With no time, so that equal builds give equal wheels.
        entry.external_attr = mode << 16
        archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        return f"{name},sha256={digest},{len(data)}\n"

    with zipfile.ZipFile(path, "w") as archive:
        rows = [add(name, file.read_bytes(), file.stat().st_mode) for name, file in files.items()]
        add(record, "".join([*rows, f"{record},,\n"]).encode(), stat.S_IFREG | 0o644)


def make_wheel(folder: Path) -> Path:
    stem = f"rankwatch-{project_version()}"
    with tempfile.TemporaryDirectory() as scratch:
        install(prefix := Path(scratch, "prefix"))
        files = files_below(prefix / PRIVATE_LIBRARIES / "python/rankwatch", "rankwatch")
        files |= files_below(prefix, f"{stem}.data/data")
        tag = f"py3-none-{platform_tag(files.values())}"
        (information := Path(scratch, "information")).mkdir()
        (information / "METADATA").write_text(metadata())
        (information / "WHEEL").write_text(WHEEL.format(tag))
        files |= files_below(information, f"{stem}.dist-info")
        files |= files_below(prefix / "share/rankwatch", f"{stem}.dist-info/licenses")
        with replacing(wheel := folder / f"{stem}-{tag}.whl") as draft:
            write_archive(draft, files, f"{stem}.dist-info/RECORD")
    return wheel


def main() -> None:
    parser = argparse.ArgumentParser(prog="./bazelw run //:wheel --")
    parser.add_argument("folder", metavar="FOLDER", type=users_path, help="where to write it")
    folder = parser.parse_args().folder
    try:
        print(make_wheel(folder))
    except OSError as error:
        sys.exit(f"Cannot write to {folder}: {error}. Choose a folder that you can write to.")


if __name__ == "__main__":
    main()
