"""The project's few build macros."""

load("@conda//:prefix.bzl", "PREFIX")
load("@cuda//:toolkit.bzl", "TOOLKIT")

# For code that runs inside other programs, or crashes on purpose.
NO_SANITIZERS = ["-asan", "-tsan", "-ubsan"]

# For a program that calls CUDA only after joining a job: each call is bound at its first use, to
# whichever version the runtime has loaded.
BINDS_CUDA_LATE = ["-Wl,-z,lazy,--export-dynamic,--unresolved-symbols=ignore-in-object-files"]

# For target_compatible_with: skipped unless --config=interop is given.
NEEDS_INTEROP = select({
    "//tools:interop": [],
    "//conditions:default": ["//tools:impossible"],
})

_NEEDS_FRAMEWORKS = select({
    "//tools:frameworks": [],
    "//conditions:default": ["//tools:impossible"],
})

def proto_cc_library(name, src, deps = [], grpc = False, **kwargs):
    """Compiles one .proto file to C++.

    Args:
      name: the cc_library to define.
      src: the .proto file.
      deps: the libraries of the files that it imports, which are in the same package.
      grpc: whether it defines services.
      **kwargs: passed to the cc_library.
    """
    stems = [src.removesuffix(".proto") + kind for kind in [".pb"] + ([".grpc.pb"] if grpc else [])]
    command = "$(location @conda//:protoc) -I. --cpp_out=$(GENDIR) $(location {})".format(src)
    if grpc:
        command += " --grpc_out=$(GENDIR) --plugin=protoc-gen-grpc=$(location @conda//:grpc_cpp_plugin)"
    native.genrule(
        name = name + "_sources",
        srcs = native.glob(["*.proto"]),
        outs = [stem + suffix for stem in stems for suffix in [".h", ".cc"]],
        cmd = command,
        tools = ["@conda//:grpc_cpp_plugin", "@conda//:protoc"],
    )
    native.cc_library(
        name = name,
        srcs = [stem + ".cc" for stem in stems],
        hdrs = [stem + ".h" for stem in stems],
        copts = ["-Wno-error"],
        deps = deps + ["@conda//:protobuf"] + (["@conda//:grpc"] if grpc else []),
        **kwargs
    )

def cc_unit(name, deps = [], test_deps = [], test_tags = [], **kwargs):
    """The library of NAME.h and NAME.cc, and the test of NAME_test.cc if that exists.

    Args:
      name: the stem of the files.
      deps: the library's dependencies.
      test_deps: what the test needs besides the library.
      test_tags: the test's tags.
      **kwargs: passed to the cc_library.
    """
    native.cc_library(
        name = name,
        srcs = native.glob([name + ".cc"], allow_empty = True),
        hdrs = [name + ".h"],
        deps = deps,
        **kwargs
    )
    if native.glob([name + "_test.cc"], allow_empty = True):
        native.cc_test(
            name = name + "_test",
            size = "small",
            srcs = [name + "_test.cc"],
            tags = test_tags,
            deps = [name, "@conda//:gtest_main"] + test_deps,
        )

def fuzz_test(name, deps, seeds = []):
    """The test of STEM_fuzzer.cc, which defines the function of tests/fuzz/fuzz.h.

    It runs on the files in seeds/STEM, where what a fuzzer has found is kept, and on some mutations
    of them. Under --config=fuzz, libFuzzer goes on from there.

    Args:
      name: STEM_fuzzer.
      deps: its dependencies.
      seeds: more files to start from.
    """
    seeds = seeds + native.glob(["seeds/{}/*".format(name.removesuffix("_fuzzer"))], allow_empty = True)
    native.cc_test(
        name = name,
        size = "small",
        srcs = [name + ".cc"],
        args = ["$(rootpaths {})".format(seed) for seed in seeds],
        data = seeds,
        tags = ["fuzz"],
        deps = deps + ["//tests/fuzz:main"],
    )

def shared_library(name, exports, srcs = [], deps = [], linkopts = [], **kwargs):
    """A shared library that holds all its dependencies' code, and exports only what it names.

    Args:
      name: its file name, and its soname.
      exports: a version script.
      srcs: its own sources.
      deps: its dependencies.
      linkopts: more flags for the linker.
      **kwargs: passed to the cc_binary.
    """
    native.cc_binary(
        name = name,
        srcs = srcs,
        linkopts = ["-Wl,-soname,{},--version-script=$(location {})".format(name, exports)] + linkopts,
        linkshared = True,
        deps = deps + [exports],
        **kwargs
    )

def installed_headers(name, hdrs):
    """Lets programs write <rankwatch/PACKAGE/HEADER> here, as they do after installation.

    Args:
      name: the cc_library to define.
      hdrs: headers of this package.
    """
    native.cc_library(name = name, hdrs = hdrs, include_prefix = "rankwatch/" + native.package_name())

def cuda_kernels(name, src, hdrs, symbol, **kwargs):
    """Compiles kernels to PTX, for Turing and later GPUs, and that to an array; see device/cuda/kernel.h.

    Args:
      name: the cc_library to define.
      src: the .cu file.
      hdrs: what it includes, besides kernel.h.
      symbol: the name of the array.
      **kwargs: passed to the cc_library.
    """

    native.genrule(
        name = name + "_image",
        srcs = [src, "//device/cuda:kernel.h"] + hdrs,
        outs = [name + "_image.cc"],
        cmd = " && ".join([
            "'{}/bin/nvcc' -ccbin '{}/bin/x86_64-conda-linux-gnu-g++' -std=c++20 -Werror all-warnings -I. -ptx -arch=compute_75 -o $@.ptx $(location {})".format(TOOLKIT, PREFIX, src),
            # nvcc stamps its own version, which older drivers refuse. ptxas checks that the code needs
            # no more than CUDA 12.0's.
            "sed -i 's/^.version .*/.version 8.0/' $@.ptx",
            "'{}/bin/ptxas' -arch=sm_75 -o /dev/null $@.ptx".format(TOOLKIT),
            "echo 'extern const unsigned char {}[] = {{' >$@".format(symbol),
            "od -An -v -tu1 $@.ptx | sed 's/[0-9]\\+/&,/g' >>$@",
            "echo '0};' >>$@",
            "rm $@.ptx",
        ]),
        target_compatible_with = [] if TOOLKIT else ["//tools:impossible"],
    )
    native.cc_library(name = name, srcs = [name + "_image.cc"], **kwargs)

def _python_script(name, arguments):
    """A script that runs the build environment's Python from the root of the runfiles."""
    native.genrule(
        name = name + "_script",
        outs = [name + ".sh"],
        cmd = "cat >$@ <<'END'\n#!/bin/sh\nexec '{}/bin/python' -B {} \"$$@\"\nEND".format(PREFIX, arguments),
        executable = True,
    )
    return [name + ".sh"]

def python_binary(name, src, data = [], **kwargs):
    """A Python program for `bazel run`. rules_python is not used, since it would be a download.

    Args:
      name: the target.
      src: the label of its one source file.
      data: files that it reads.
      **kwargs: passed to the sh_binary.
    """
    label = native.package_relative_label(src)
    native.sh_binary(
        name = name,
        srcs = _python_script(name, label.package + "/" + label.name),
        data = data + [src],
        **kwargs
    )

def end_to_end_test(name, data = [], tags = [], interop = False, frameworks = False, size = "medium"):
    """Runs NAME.py with pytest against //:dist.

    Args:
      name: the stem of the test file.
      data: what it needs besides the harness and the launcher.
      tags: more tags.
      interop: whether it needs PyTorch or MPI, and so runs only under --config=interop.
      frameworks: likewise for --config=frameworks.
      size: as for any test.
    """
    source = "{}/{}.py".format(native.package_name(), name)
    native.sh_test(
        name = name,
        size = size,
        srcs = _python_script(name, "-m pytest -p no:cacheprovider -q -rs --tb=short " + source),
        data = data + [name + ".py", "//:dist", "//tests:harness"],
        # Unsandboxed, as users run it: the sandbox has a process tree and a /dev/shm of its own.
        tags = tags + ["grpc", "no-sandbox"],
        target_compatible_with = NEEDS_INTEROP if interop else _NEEDS_FRAMEWORKS if frameworks else [],
    )
