#!/usr/bin/env python3
"""Writes compile_commands.json, for clangd and clang-tidy, and builds the generated headers."""

import json
import subprocess
from pathlib import Path
from typing import TypedDict

ROOT = Path(__file__).resolve().parent.parent
GCC_ONLY_FLAGS = ("-fno-canonical-system-headers", "-fno-ipa-icf", "-frandom-seed=", "-Werror")


class Command(TypedDict):
    directory: str
    file: str
    arguments: list[str]


def bazel(*words: str) -> str:
    quiet = ["--ui_event_filters=-info", "--noshow_progress"]
    command = [str(ROOT / "bazelw"), words[0], *quiet, *words[1:]]
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def for_clang(arguments: list[str], output_base: Path) -> list[str]:
    """Points clang at the headers that the environment's GCC uses."""
    prefix = Path(arguments[arguments.index("-isystem") + 1]).parent
    (gcc,) = prefix.glob("lib/gcc/*/*")
    triple = gcc.parent.name
    result = [
        "clang++" if "-std=c++20" in arguments else "clang",
        f"--sysroot={prefix / triple / 'sysroot'}",
        "-nostdinc++",
        f"-isystem{gcc / 'include/c++'}",
        f"-isystem{gcc / 'include/c++' / triple}",
    ]
    words = iter(arguments[1:])
    for word in words:
        if word in ("-MF", "-o", "-include"):
            next(words)
        elif word.startswith("bazel-out/"):
            result.append(str(output_base / "execroot/rankwatch" / word))
        elif word.startswith("-Ibazel-out/"):
            result.append(f"-I{output_base / 'execroot/rankwatch' / word.removeprefix('-I')}")
        elif word.startswith("external/"):
            result.append(str(output_base / word))
        elif word != "-MD" and not word.startswith(GCC_ONLY_FLAGS):
            result.append(word)
    return result


def generate() -> list[Command]:
    linked = ["//runtime:installed_headers", "//runtime/training:installed_headers"]
    bazel("build", "//proto:all", "//runtime/c:installed_header", *linked)
    output_base = Path(bazel("info", "output_base").strip())
    query = ["--config=interop", "--output=jsonproto", 'mnemonic("CppCompile", //...)']
    graph = json.loads(bazel("aquery", *query))
    commands: dict[str, Command] = {}
    for action in graph["actions"]:
        arguments = action["arguments"]
        source = arguments[arguments.index("-c") + 1]
        if not source.startswith("bazel-out/"):
            commands[source] = Command(
                directory=str(ROOT), file=source, arguments=for_clang(arguments, output_base)
            )
    result = [commands[source] for source in sorted(commands)]
    (ROOT / "compile_commands.json").write_text(json.dumps(result, indent=1))
    return result


if __name__ == "__main__":
    print(f"compile_commands.json: {len(generate())} files")
