"""The project's few build macros."""

load("@conda//:prefix.bzl", "PREFIX")

# For code that runs inside other programs, or crashes on purpose.
NO_SANITIZERS = ["-asan", "-tsan", "-ubsan"]

PYTHON = PREFIX + "/bin/python"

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

def cc_unit(name, deps = [], test_deps = [], test_data = [], test_tags = [], **kwargs):
    """The library of NAME.h and NAME.cc, and the test of NAME_test.cc if that exists.

    Args:
      name: the stem of the files.
      deps: the library's dependencies.
      test_deps: what the test needs besides the library.
      test_data: files that the test reads.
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
            data = test_data,
            tags = test_tags,
            deps = [name, "@conda//:gtest_main"] + test_deps,
        )
