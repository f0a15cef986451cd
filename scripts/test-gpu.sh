#!/usr/bin/env bash
# test-gpu.sh DIR [tests|sanitizer]: runs the binaries that "make gpu-binaries" put in DIR, and
# then the kernels' tests under compute-sanitizer. TMPDIR must be on a disk that cuFile can
# register, which needs udev.
set -uo pipefail
cd "${1:?give the folder of test binaries}" || exit
part=${2:-all}
status=0

run() {
  echo "== $*"
  timeout 600 "$@" || status=1
}

if [ "$part" != sanitizer ]; then
  for binary in *.test; do
    run "./$binary"
  done
  GDSEMBED_CUFILE_POOLS=default run ./gds.test -test.run CuFileNeverHangs
fi

if [ "$part" != tests ]; then
  # The tests provoke errors from CUDA on purpose, so only those of kernels count.
  sanitize() { run compute-sanitizer --error-exitcode 1 --report-api-errors no --tool "$@"; }
  sanitize memcheck ./gds.test -test.run 'Tuning|CacheOperations|EveryWayOfScoring|ReadIntoTouches|SearchSeesEveryCommit'
  for tool in memcheck racecheck synccheck initcheck; do
    sanitize "$tool" ./score.test -test.run Test
    sanitize "$tool" ./decode.test -test.run Test
    sanitize "$tool" ./gpusketch.test -test.short
    sanitize "$tool" ./parse.test -test.run 'Mixed|Unaligned|Pack|Update|Growable'
  done
fi
exit $status
