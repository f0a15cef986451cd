#!/usr/bin/env bash
# Runs the engine's tests as an unprivileged user with 8 MiB of locked memory, with io_uring
# allowed and then refused. Beside them it runs the parsers' tests, which have headers that claim
# huge sizes, in 1 GiB of memory.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 1777 "$work"
parsers=(index index/importer internal/npy index/importer/internal/tensor internal/textio)
parsers+=($(find internal/store -name '*_test.go' -printf '%h\n' | sort -u))
go test -vet=off -c -o "$work/" ./gds "${parsers[@]/#/./}"

test_parsers() {
  for package in "${parsers[@]}"; do
    (cd "$package" && prlimit --data=$((1 << 30)) "$work/$(basename "$package").test" -test.timeout 15m)
  done
}

# Locked memory is counted for each user, so these two runs must not overlap.
test_engine() {
  local unprivileged=()
  [ "$(id -u)" != 0 ] || unprivileged=(setpriv --reuid 65534 --regid 65534 --clear-groups)
  for refuse in false true; do
    (cd "$work" && TMPDIR=$work prlimit --memlock=$((8 << 20)) "${unprivileged[@]}" ./gds.test -test.short -test.timeout 10m -refuse-io-uring=$refuse)
  done
}

test_parsers &
parsers_job=$!
test_engine &
engine_job=$!
status=0
wait "$parsers_job" || status=$?
wait "$engine_job" || status=$?
exit "$status"
