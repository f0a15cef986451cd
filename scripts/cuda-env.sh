#!/usr/bin/env bash
# Prints the cgo settings for building with -tags cuda:  eval "$(scripts/cuda-env.sh)"
# Fails where there is no CUDA toolkit. Set CUDA_HOME if it is not in a usual place.
set -euo pipefail

compat=$(cd "$(dirname "$0")/../device/compat" && pwd)
nvcc=$(command -v nvcc || true)
roots=(/usr/local/cuda /opt/cuda ${nvcc:+"${nvcc%/bin/nvcc}"} ${CONDA_PREFIX:+"$CONDA_PREFIX"} /usr)
[ -z "${CUDA_HOME:-}" ] || roots=("$CUDA_HOME")

for root in "${roots[@]}"; do
  for base in "$root" "$root"/targets/*; do
    [ -f "$base/include/cuda.h" ] || continue
    printf 'export CGO_CPPFLAGS=%q\n' "-Wno-deprecated-declarations '-I$compat' '-I$base/include'"
    # CGO_LDFLAGS would work too, but Go would then recompile every package that imports net.
    printf 'export LIBRARY_PATH=%q\n' "$base/lib64/stubs:$base/lib/stubs${LIBRARY_PATH:+:$LIBRARY_PATH}"
    exit 0
  done
done
echo "no cuda.h under ${roots[*]}: install a CUDA 12 or 13 toolkit, or set CUDA_HOME" >&2
exit 1
