"""Rules that take the project's libraries apart, to make one installed library of them."""

def _headers_of_impl(ctx):
    headers = depset(transitive = [each[CcInfo].compilation_context.headers for each in ctx.attr.deps])
    own = [file for file in headers.to_list() if file.is_source and not file.owner.workspace_name]
    return [DefaultInfo(files = depset(own), runfiles = ctx.runfiles(own))]

headers_of = rule(
    doc = "The project's own headers that `deps` have or depend on.",
    implementation = _headers_of_impl,
    attrs = {"deps": attr.label_list(providers = [CcInfo])},
)

def _objects_of_impl(ctx):
    inputs = depset(transitive = [each[CcInfo].linking_context.linker_inputs for each in ctx.attr.deps])
    libraries = [library for each in inputs.to_list() for library in each.libraries if not library.alwayslink]
    return [DefaultInfo(files = depset([file for each in libraries for file in each.pic_objects]))]

objects_of = rule(
    doc = "The object files that a linker would take from `deps` only if something used them.",
    implementation = _objects_of_impl,
    attrs = {"deps": attr.label_list(providers = [CcInfo])},
)
