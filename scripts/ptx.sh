#!/usr/bin/env bash
# Regenerates the PTX beside each .cu file. With --check it compares instead, and fails on a
# difference. NVCC must be release 12.0: a driver refuses PTX from a toolkit newer than itself.
set -euo pipefail
cd "$(dirname "$0")/.."

nvcc=${NVCC:-nvcc}
"$nvcc" --version | grep -q 'release 12\.0,' || { echo "$nvcc is not release 12.0: set NVCC" >&2; exit 1; }
fresh=$(mktemp)
trap 'rm -f "$fresh"' EXIT
for source in parse/*.cu internal/*/*.cu; do
  "$nvcc" -ptx -std=c++17 -arch=compute_75 -allow-unsupported-compiler -Werror all-warnings -o "$fresh" "$source"
  ptx=${source%.cu}.ptx
  if [ "${1:-}" = --check ]; then
    cmp -s "$fresh" "$ptx" || { echo "$ptx does not match $source: run make ptx" >&2; exit 1; }
  else
    cat "$fresh" > "$ptx"
  fi
done
