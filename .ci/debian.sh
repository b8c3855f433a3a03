#!/usr/bin/env bash
# Installs those of the given Debian packages that are missing.
set -euo pipefail

dpkg --status "$@" &>/dev/null && exit
as_root=(env DEBIAN_FRONTEND=noninteractive)
[[ $EUID == 0 ]] || as_root=(sudo "${as_root[@]}")
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" apt-get install -y -qq --no-install-recommends "$@"
