"""Stands in for rules_cc, which Bazel's own repositories load and would otherwise download."""

# buildifier: disable=native-cc-library
def cc_library(**kwargs):
    native.cc_library(**kwargs)

# buildifier: disable=native-cc-toolchain
def cc_toolchain(**kwargs):
    native.cc_toolchain(**kwargs)

# buildifier: disable=native-cc-toolchain-suite
def cc_toolchain_suite(**kwargs):
    native.cc_toolchain_suite(**kwargs)
