#!/usr/bin/env bash
# test-gpu.sh DIR [tests|sanitizer] [-short]: runs the binaries that "make gpu-binaries" put in DIR, and
# then the kernels' tests under compute-sanitizer. JOBS processes run at once (default: half of the cores).
# TMPDIR must be on a disk that cuFile can register, which needs udev.
set -uo pipefail
cd "${1:?give the folder of test binaries}" || exit
part=all short=false
for argument in "${@:2}"; do
  case $argument in
    tests | sanitizer) part=$argument ;;
    -short) short=true ;;
    *) echo "unknown argument $argument: give tests, sanitizer or -short" >&2; exit 2 ;;
  esac
done
slots=${JOBS:-$((($(nproc) + 1) / 2))}
failures=$(mktemp)
trap 'rm -f "$failures"' EXIT

# start COMMAND... runs a command in the background, as soon as a slot is free. Its output is shown only if it fails.
start() {
  while [ "$(jobs -rp | wc -l)" -ge "$slots" ]; do wait -n; done
  (
    SECONDS=0 command=$*
    if output=$(timeout 600 "$@" 2>&1); then
      echo "ok   $SECONDS s  ${command:0:150}"
    else
      printf 'FAIL %s s  %s\n%s\n' "$SECONDS" "$command" "$output"
      echo "FAIL ${command:0:150}" >>"$failures"
    fi
  ) &
}

if [ "$part" != sanitizer ]; then
  # The engine's tests take the longest, so they are dealt out to several processes. The slowest of them opens
  # hundreds of engines, and libcufile takes 0.3 s to destroy each one's batch. So it gets a process for each device.
  slowest=TestAFaultAtEveryCallInTurn
  for device in cuda cpu; do
    start ./gds.test -test.short=$short -test.timeout 9m -test.v -test.run "^$slowest\$/^$device"
  done
  for share in 0 1 2 3; do
    names=$(./gds.test -test.list '^(Test|Example|Fuzz)' | grep -vx $slowest | awk "NR % 4 == $share" | paste -sd '|') || exit
    start ./gds.test -test.short=$short -test.run "^($names)\$"
  done
  for binary in *.test; do
    [ "$binary" = gds.test ] || start "./$binary" -test.short=$short
  done
  start env GDSEMBED_CUFILE_POOLS=default ./gds.test -test.short=$short -test.run CuFileNeverHangs
fi

if [ "$part" != tests ]; then
  # The tests provoke errors from CUDA on purpose, so only the kernels' errors count.
  sanitize() { start compute-sanitizer --error-exitcode 1 --report-api-errors no --tool "$@"; }
  sanitize memcheck ./gds.test -test.short=$short -test.run 'Tuning|CacheOperations|EveryWayOfScoring|ReadIntoTouches|SearchSeesEveryCommit'
  for tool in memcheck racecheck synccheck initcheck; do
    sanitize "$tool" ./score.test -test.short=$short -test.run Test
    sanitize "$tool" ./decode.test -test.short=$short -test.run Test
    sanitize "$tool" ./gpusketch.test -test.short
    sanitize "$tool" ./parse.test -test.short=$short -test.run 'Mixed|Unaligned|Pack|Update|Growable'
  done
fi

wait
cat "$failures"
[ ! -s "$failures" ]
