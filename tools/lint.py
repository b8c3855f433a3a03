#!/usr/bin/env python3
"""Runs every formatter and linter; any warning fails. With --fix, reformats the files first."""

import argparse
import hashlib
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import compile_commands

ROOT = compile_commands.ROOT
ENVIRONMENT_FILE = "tools/environments/lint.yml"


def output_of(*command: str) -> str:
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


@cache
def prefix() -> Path:
    return Path(output_of("tools/environments/prefix.sh", ENVIRONMENT_FILE).strip())


def files(*patterns: str) -> list[str]:
    listed = output_of("git", "ls-files", "--cached", "--others", "--exclude-standard", *patterns)
    return [name for name in listed.splitlines() if (ROOT / name).exists()]


def passes(tool: str, *words: str) -> bool:
    result = subprocess.run(
        [prefix() / "bin" / tool, *words], cwd=ROOT, check=False, capture_output=True, text=True
    )
    if result.returncode != 0:
        print(f"{tool}:\n{result.stdout}{result.stderr}", flush=True)
    return result.returncode == 0


def fingerprint(command: compile_commands.Command) -> str:
    """Covers the file, the project's headers that it includes, and the tools' configuration."""
    pending = [command["file"], ".clang-tidy", "environment.yml", ENVIRONMENT_FILE]
    contents: dict[str, str] = {}
    while pending:
        name = re.sub(r"(\.grpc)?\.pb\.h$", ".proto", pending.pop())
        if name not in contents and (ROOT / name).is_file():
            contents[name] = (ROOT / name).read_text()
            pending += re.findall(r'^(?:#include|import) "(.+)"', contents[name], re.MULTILINE)
    # Paths differ between checkouts, and say nothing that the contents do not.
    flags = [word for word in command["arguments"] if "/" not in word]
    return hashlib.sha256(repr((flags, sorted(contents.items()))).encode()).hexdigest()


def clang_tidy_passes() -> bool:
    passed = prefix().parent.parent / "clang-tidy"
    passed.mkdir(exist_ok=True)

    def check(command: compile_commands.Command) -> bool:
        stamp = passed / fingerprint(command)
        if not stamp.exists() and passes("clang-tidy", "--quiet", "-p", ".", command["file"]):
            stamp.touch()
        return stamp.exists()

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(check, compile_commands.generate())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fix", action="store_true", help="reformat instead of complaining")
    parser.add_argument("--quick", action="store_true", help="skip clang-tidy")
    arguments = parser.parse_args()
    fix = arguments.fix

    starlark = files("*.bazel", "*.bzl", "*.BUILD", "WORKSPACE")
    # The cc_* and sh_* rules are Bazel's own: loading them would need a download.
    native_rules = "-native-cc-binary,-native-cc-library,-native-cc-test,-native-cc-toolchain"
    warnings = (
        f"--warnings={native_rules},-native-cc-toolchain-suite,-native-sh-binary,-native-sh-test"
    )
    python_source = [name for name in files("*.py") if not name.startswith("tests/")]
    results = [
        passes(
            "clang-format",
            "-i" if fix else "--dry-run",
            "-Werror",
            *files("*.c", "*.cc", "*.cu", "*.h", "*.proto"),
        ),
        passes(
            "buildifier",
            "--mode=fix" if fix else "--mode=check",
            "--lint=warn",
            warnings,
            *starlark,
        ),
        passes("ruff", "format", *([] if fix else ["--diff"]), *files("*.py")),
        passes("ruff", "check", *(["--fix"] if fix else []), *files("*.py")),
        passes("mypy", *python_source),
        passes("shellcheck", *files("*.sh", "bazelw", ".ci/*")),
        arguments.quick or clang_tidy_passes(),
    ]
    if not all(results):
        sys.exit("Lint failed; tools/lint.py --fix mends the formatting.")
    print("Lint passed.")


if __name__ == "__main__":
    main()
