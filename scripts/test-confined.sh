#!/usr/bin/env bash
# Runs the engine's tests as an unprivileged user with 8 MiB of locked memory, with io_uring
# allowed and then refused. Then runs the parsers' tests, which have headers that claim huge
# sizes, in 1 GiB of memory.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 1777 "$work"
parsers=(index index/importer internal/npy index/importer/internal/tensor internal/textio)
go test -c -o "$work/" ./gds "${parsers[@]/#/./}"

unprivileged=()
[ "$(id -u)" != 0 ] || unprivileged=(setpriv --reuid 65534 --regid 65534 --clear-groups)
for refuse in false true; do
  (cd "$work" && TMPDIR=$work prlimit --memlock=$((8 << 20)) "${unprivileged[@]}" ./gds.test -test.timeout 10m -refuse-io-uring=$refuse)
done

for package in "${parsers[@]}"; do
  (cd "$package" && prlimit --data=$((1 << 30)) "$work/$(basename "$package").test" -test.timeout 10m)
done
