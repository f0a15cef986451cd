#!/usr/bin/env bash
# test-manylinux.sh FOLDER: runs the programs of both manylinux wheels in FOLDER on glibc 2.28, under QEMU.
# Each program then searches the store that the other made.
set -euo pipefail
folder=$(realpath "${1:?give the folder of the wheels}")
cd "$(dirname "$0")/.."
qemu=$(scripts/tool.sh qemu)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# run PROCESSOR COMMAND ARGUMENT... runs one of a wheel's commands.
run() {
  local glibc
  glibc=$(scripts/tool.sh "glibc-$1")/$1-conda-linux-gnu/sysroot/lib64
  "$qemu/qemu-$1" -E LD_BIND_NOW=1 "$glibc/ld-2.28.so" --library-path "$glibc" "$work/$1"/*.data/scripts/"$2" "${@:3}"
}

for processor in x86_64 aarch64; do
  python3 -m zipfile -e "$folder"/gdsembed-*-manylinux_2_28_$processor.whl "$work/$processor"
  chmod +x "$work/$processor"/*.data/scripts/*
  run $processor gdsserve --version
  run $processor gdsbench gen "$work/$processor.store" --docs 100 --encoding 2bit --sketch
done
for pair in x86_64:aarch64 aarch64:x86_64; do
  run "${pair%:*}" gdsbench verify "$work/${pair#*:}.store"
  run "${pair%:*}" gdsbench run "$work/${pair#*:}.store" --op search --warmup 0 --queries 4
done
