# The template of @conda's BUILD file; see conda.bzl.

load("@bazel_tools//tools/cpp:unix_cc_toolchain_config.bzl", "cc_toolchain_config")
load(":prefix.bzl", "PREFIX")

package(default_visibility = ["//visibility:public"])

exports_files([
    "grpc_cpp_plugin",
    "protoc",
])

cc_toolchain_config(
    name = "config",
    abi_libc_version = "2.28",
    abi_version = "local",
    compile_flags = [
        "-isystem",
        PREFIX + "/include",
        "-fstack-protector-strong",
        # The prebuilt Abseil links only against code built with NDEBUG.
        "-DNDEBUG",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-Wno-missing-field-initializers",
    ],
    compiler = "gcc",
    cpu = "k8",
    # Not all of PREFIX: Bazel builds below it, and would stop tracking our own headers.
    cxx_builtin_include_directories = [
        PREFIX + "/include",
        PREFIX + "/lib/clang",
        PREFIX + "/lib/gcc",
        PREFIX + "/{triple}",
    ],
    cxx_flags = ["-std=c++20"],
    dbg_compile_flags = ["-g"],
    host_system_name = "local",
    link_flags = [
        "-L" + PREFIX + "/lib",
        # RPATH, unlike RUNPATH, wins over the LD_LIBRARY_PATH that a user sets for the ranks.
        "-Wl,--disable-new-dtags,-rpath," + PREFIX + "/lib",
        "-Wl,--as-needed,--build-id,-z,relro",
        "-pthread",
    ],
    link_libs = [
        "-lstdc++",
        "-lm",
    ],
    opt_compile_flags = [
        "-O2",
        "-g1",
        "-ffunction-sections",
        "-fdata-sections",
    ],
    opt_link_flags = ["-Wl,--gc-sections"],
    target_libc = "glibc",
    target_system_name = "local",
    tool_paths = {
        tool: PREFIX + "/bin/{triple}-" + tool
        for tool in [
            "ar",
            "cpp",
            "dwp",
            "gcov",
            "ld",
            "llvm-cov",
            "nm",
            "objcopy",
            "objdump",
            "strip",
        ]
    } | {"gcc": "compiler.sh"},
    toolchain_identifier = "conda",
    unfiltered_compile_flags = ["-fno-canonical-system-headers"],
)

filegroup(name = "empty")

filegroup(
    name = "compiler",
    srcs = [
        "compiler.sh",
        "libraries.h",
        "libraries.h.pch",
    ],
)

cc_toolchain(
    name = "cc_toolchain",
    all_files = ":compiler",
    compiler_files = ":compiler",
    dwp_files = ":empty",
    linker_files = "compiler.sh",
    objcopy_files = ":empty",
    strip_files = ":empty",
    toolchain_config = ":config",
)

toolchain(
    name = "toolchain",
    target_compatible_with = [
        "@platforms//cpu:x86_64",
        "@platforms//os:linux",
    ],
    toolchain = ":cc_toolchain",
    toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
)

# {libraries}
