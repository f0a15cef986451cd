#!/usr/bin/env bash
# check-transports.sh FOLDER [TRANSPORT...]: checks that each transport returns the right bytes from the disk
# that holds FOLDER, and then times them in turns. It writes about 8 GB there, and removes them.
set -euo pipefail
folder=$(realpath "${1:?give a folder on the disk to test}")
shift
[ $# -gt 0 ] || set -- cufile uring pread
cd "$(dirname "$0")/.."
make -s build

work=$(mktemp -d "$folder/gdsembed.XXXXXX")
trap 'rm -rf "$work"' EXIT
# libcufile can block for ever.
gdsbench() { timeout 600 bin/gdsbench "$1" "$work/store" "${@:2}"; }

gdsbench gen --docs 1M >/dev/null
gdsbench doctor
gdsbench get --device cpu --io pread --out "$work/expected" >/dev/null
for transport in "$@"; do
  gdsbench get --io "$transport" --out "$work/got" >/dev/null
  diff -r "$work/expected" "$work/got"
  echo "$transport returned every byte of the synthetic store"
  rm -r "$work/got"
done

for round in 1 2 3 4 5; do
  echo "== round $round"
  gdsbench run --floor --concurrency 1,16 --queries 320 --io "$(IFS=,; echo "$*")"
done
