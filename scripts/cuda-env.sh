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
    printf 'export CGO_CFLAGS=%q\n' "-O2 -g -Wno-deprecated-declarations '-I$compat' '-I$base/include'"
    printf 'export CGO_LDFLAGS=%q\n' "'-L$base/lib64/stubs' '-L$base/lib/stubs'"
    exit 0
  done
done
echo "no cuda.h under ${roots[*]}: install a CUDA 12 or 13 toolkit, or set CUDA_HOME" >&2
exit 1
