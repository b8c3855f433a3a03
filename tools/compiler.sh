#!/bin/sh
# The toolchain's compiler; conda.bzl fills in the braces. It is GCC, except for the fuzzers, and for
# the files that .bazelrc gives libraries.h: Clang builds those three times as fast, from its
# precompiled form.
case "$*" in
  */libraries.h* | *bazel-out/*-fuzz/*)
    for word; do
      shift
      [ "$word" = -fno-canonical-system-headers ] || set -- "$@" "$word"
    done
    exec '{clang}' "$@" '{clang_flags}'
    ;;
esac
exec '{gcc}' "$@"
