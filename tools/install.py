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
# UCC and UCX load these from beside themselves. Their CUDA parts are left out: GPUs use NCCL.
MODULES = ["ucc/libucc_*.so", "ucx/libuct_*.so.0"]
LEFT_OUT = re.compile("cuda|nccl|gda")
# These must match the host's network driver, so RDMA uses the host's own.
FROM_THE_HOST = re.compile("libibverbs|librdmacm|libmlx5|libefa|libnl")


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def loaded_libraries(program: Path) -> dict[str, Path]:
    """By the name that `program` asks for."""
    return {
        name: Path(path) for name, path in re.findall(r"(\S+) => (/.*) \(0x", run("ldd", program))
    }


def place(
    source: Path, target: Path, search_path: list[str] | None = None, *, overridable: bool = False
) -> None:
    """Replaces `target` in one step, so that a job which is using the old file goes on."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        copy = Path(shutil.copyfile(source, Path(folder, target.name)))
        if search_path is not None:
            # Ours, which have relative paths, keep their line numbers. The others' take 50 MB.
            if source.is_absolute():
                run(BUILD_PREFIX / "bin/x86_64-conda-linux-gnu-strip", "--strip-debug", copy)
            # RPATH, unlike RUNPATH, wins over the LD_LIBRARY_PATH that a user sets for the ranks.
            kind = [] if overridable else ["--force-rpath"]
            change = (
                [*kind, "--set-rpath", ":".join(search_path)] if search_path else ["--remove-rpath"]
            )
            run(BUILD_PREFIX / "bin/patchelf", *change, copy)
        copy.chmod(0o644 if search_path is None else 0o755)
        copy.replace(target)


def install_files(files: dict[Path, Path], libraries: Path) -> None:
    """Copies each source to its target, and the build environment's libraries that they need."""
    pending = dict(files)
    done: set[Path] = set()
    while pending:
        target, source = pending.popitem()
        done.add(target)
        if not is_elf(source):
            place(source, target)
            continue
        loaded = loaded_libraries(source)
        own = {
            libraries / name: path
            for name, path in loaded.items()
            if BUILD_PREFIX in path.resolve().parents and not FROM_THE_HOST.match(name)
        }
        pending |= {path: library for path, library in own.items() if path not in done}
        search_path = [f"$ORIGIN/{os.path.relpath(libraries, target.parent)}"] if own else []
        # CUDA is the host's: where the build found it, unless LD_LIBRARY_PATH has another.
        cuda = [str(path.parent) for name, path in loaded.items() if name.startswith("libcudart")]
        place(source, target, search_path + cuda, overridable=bool(cuda))


def install(prefix: Path) -> None:
    files = {
        prefix / path.relative_to("dist"): path
        for path in Path("dist").rglob("*")
        if path.is_file()
    }
    files |= {prefix / "include/rankwatch" / path: path for path in Path("proto").glob("*.proto")}
    files |= {
        prefix / PRIVATE_LIBRARIES / path.parent.name / path.name: path
        for pattern in MODULES
        for path in (BUILD_PREFIX / "lib").glob(pattern)
        if not LEFT_OUT.search(path.name)
    }
    install_files(files, prefix / PRIVATE_LIBRARIES)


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
