#!/usr/bin/env bash
# Prints the prefix of the conda environment that FILE describes, creating it on first use.
# Usage: prefix.sh FILE
set -euo pipefail

file=$1
cache=${RANKWATCH_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rankwatch}
prefix=$cache/envs/$(sha256sum <"$file" | cut -c1-16)

# For the libraries that an install carries. The package cache may be emptied before then.
keep_licences() {
  local record package
  mkdir -p "$prefix/licences"
  for record in "$prefix"/conda-meta/*.json; do
    package=$(sed -n 's/.*"extracted_package_dir": "\([^"]*\)".*/\1/p' "$record")
    if [[ -d $package/info/licenses ]]; then
      cp -RL "$package/info/licenses" "$prefix/licences/$(basename "$record" .json)"
    fi
  done
}

create() {
  local manager
  for manager in micromamba mamba conda; do
    command -v "$manager" >/dev/null || continue
    echo "Creating the environment of ${file##*/} in $prefix (once)." >&2
    rm -rf "$prefix"
    if [[ $manager == micromamba ]]; then
      micromamba create --yes --prefix "$prefix" --file "$file"
    else
      CONDA_ALWAYS_YES=true "$manager" env create --prefix "$prefix" --file "$file"
    fi >"$prefix.log" 2>&1 || {
      tail -n 30 "$prefix.log" >&2
      exit 1
    }
    keep_licences
    touch "$prefix/.complete"
    return
  done
  echo "The build needs micromamba, mamba or conda on PATH: install one of them and run this again." >&2
  exit 1
}

if [[ ! -e $prefix/.complete ]]; then
  mkdir -p "$cache/envs"
  exec 9>"$prefix.lock"
  flock --wait 3600 9
  [[ -e $prefix/.complete ]] || create
fi
echo "$prefix"
