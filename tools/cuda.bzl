"""Finds the CUDA toolkit. Without one, the targets that depend on @cuda are skipped."""

_FOUND = """
package(default_visibility = ["//visibility:public"])

cc_library(
    name = "nccl",
    hdrs = glob(["include/*.h", "include/*.hpp", "include/crt/*", "include/nv/**"]),
    includes = ["include"],
    linkopts = ["{lib}/libnccl.so", "-Wl,-rpath,{lib}", "-Wl,--allow-shlib-undefined"],
)
"""

_MISSING = """
package(default_visibility = ["//visibility:public"])

cc_library(
    name = "nccl",
    target_compatible_with = ["@rankwatch//tools:impossible"],
)
"""

def _toolkit(ctx):
    home = ctx.getenv("CUDA_HOME")
    if home:
        return ctx.path(home)
    nvcc = ctx.which("nvcc")
    return nvcc.realpath.dirname.dirname if nvcc else None

def _cuda_repository_impl(ctx):
    toolkit = _toolkit(ctx)
    if toolkit and toolkit.get_child("include/nccl.h").exists:
        for folder in ["lib64", "lib"]:
            lib = toolkit.get_child(folder)
            if lib.get_child("libnccl.so").exists:
                ctx.symlink(toolkit.get_child("include"), "include")
                ctx.file("BUILD.bazel", _FOUND.format(lib = lib))
                return

    # buildifier: disable=print
    print("No CUDA toolkit with NCCL was found through CUDA_HOME or nvcc: skipping the CUDA targets.")
    ctx.file("BUILD.bazel", _MISSING)

cuda_repository = repository_rule(implementation = _cuda_repository_impl)
