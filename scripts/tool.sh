#!/usr/bin/env bash
# tool.sh NAME: prints the folder of a development tool. On first use it installs the tool from
# conda-forge with micromamba, under GDSEMBED_TOOLS (default: ~/.cache/gdsembed).
# The exception is QEMU, which is Debian's package, and needs root to install.
set -euo pipefail

case ${1:?name a tool} in
  cuda12) packages=(cuda-version=12.9 cuda-cudart-dev cuda-driver-dev libcufile-dev) ;;
  cuda13) packages=(cuda-version=13.0 cuda-cudart-dev cuda-driver-dev libcufile-dev) ;;
  nvcc) packages=(cuda-version=12.0 cuda-nvcc-tools cuda-nvcc-impl cuda-cudart-dev) ;;
  lint) packages=(golangci-lint=2.12.2) ;;
  proto) packages=(buf=1.66.0) ;;
  python) packages=(python=3.12 ruff=0.16.9 mypy=1.20.0 numpy uv) ;;
  oldest-python) packages=(python=3.10) ;;
  newest-python) packages=(python=3.15) ;;
  glibc-x86_64) packages=(sysroot_linux-64=2.28) ;;
  glibc-aarch64) packages=(sysroot_linux-aarch64=2.28) ;;
  kubernetes) packages=(kubernetes-server=1.34 kubernetes-client=1.34 etcd) ;;
  qemu)
    command -v qemu-aarch64 >/dev/null || { apt-get update -q && apt-get install -qy qemu-user; } >&2
    dirname "$(command -v qemu-aarch64)"
    exit ;;
  *) echo "no tool is named $1" >&2; exit 1 ;;
esac

folder=${GDSEMBED_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/gdsembed}/$1
if [ ! -e "$folder/.complete" ]; then
  rm -rf "$folder"
  micromamba create -q -y -p "$folder" -c conda-forge "${packages[@]}" >&2
  touch "$folder/.complete"
fi
echo "$folder"
