#!/usr/bin/env bash
# Regenerates the committed PTX. With --check it compares instead, and fails on a difference.
# NVCC must be release 12.0: a driver refuses PTX from a toolkit newer than itself.
set -euo pipefail
cd "$(dirname "$0")/.."

nvcc=${NVCC:-nvcc}
check=${1:-}
"$nvcc" --version | grep -q 'release 12\.0,' || { echo "$nvcc is not release 12.0: set NVCC" >&2; exit 1; }
fresh=$(mktemp)
trap 'rm -f "$fresh"' EXIT

# compile SOURCE PTX CAPABILITY [FLAG...]
compile() {
  "$nvcc" -ptx -std=c++17 "-arch=compute_$3" "${@:4}" -allow-unsupported-compiler -Werror all-warnings -o "$fresh" "$1"
  if [ "$check" = --check ]; then
    cmp -s "$fresh" "$2" || { echo "$2 does not match $1: run make ptx" >&2; exit 1; }
  else
    cat "$fresh" > "$2"
  fi
}

for source in $(find gds parse -name '*.cu'); do
  compile "$source" "${source%.cu}.ptx" 75
done
# One module for each encoding, so that a driver compiles only what a store needs.
for bits in 16 8 4 2 1; do
  for capability in 75 80; do
    compile internal/score/score.cu "internal/score/ptx/${bits}bit-sm$capability.ptx" "$capability" "-DBITS=$bits"
  done
done
