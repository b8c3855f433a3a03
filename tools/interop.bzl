"""Open MPI from the environment of --config=interop. Without that, what needs it is skipped."""

_FOUND = """
cc_library(
    name = "mpi",
    hdrs = glob(["include/*.h"]),
    includes = ["include"],
    linkopts = ["{prefix}/lib/libmpi.so", "-Wl,-rpath,{prefix}/lib,--allow-shlib-undefined"],
    visibility = ["//visibility:public"],
)
"""

_MISSING = """
cc_library(
    name = "mpi",
    target_compatible_with = ["@rankwatch//tools:impossible"],
    visibility = ["//visibility:public"],
)
"""

def _interop_repository_impl(ctx):
    prefix = ctx.getenv("RANKWATCH_INTEROP_PREFIX")
    for header in ["mpi.h", "mpi_portable_platform.h"] if prefix else []:
        ctx.symlink(prefix + "/include/" + header, "include/" + header)
    ctx.file("BUILD.bazel", _FOUND.format(prefix = prefix) if prefix else _MISSING)

interop_repository = repository_rule(implementation = _interop_repository_impl)
