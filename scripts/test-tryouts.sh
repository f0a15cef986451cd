#!/usr/bin/env bash
# Runs the two scripts that the manual offers for trying things out. The cluster needs the loopback
# interface's ports 8080 to 8083, 4222 to 4224 and 6222 to 6224.
set -euo pipefail
cd "$(dirname "$0")/.."
make -s build

# With a smaller store, and without cuFile.
bash -c "$(sed 's/--docs 1M/--docs 20k/' scripts/check-transports.sh)" scripts/check-transports.sh bin uring pread

work=$(mktemp -d)
bin/gdsbench gen "$work/store" --docs 200
scripts/local-cluster.sh "$work/store" >"$work/output" &
cluster=$!
trap 'kill "$cluster"; wait "$cluster" || true; rm -rf "$work"' EXIT
until grep -s 'The nodes are' "$work/output"; do
  kill -0 "$cluster"
  sleep 1
done
curl --noproxy '*' -sS --fail localhost:8083/info | grep '"documents":200,'
