#!/usr/bin/env bash
# Runs a cluster to try, on the loopback interface, until Ctrl-C:  scripts/local-cluster.sh [STORE]
# It has three NATS servers, and two shards of two replicas on the ports 8080 to 8083. It serves a copy of
# STORE, or synthetic documents, and removes its files at the end.
set -euo pipefail
store=${1:+$(realpath "$1")}
cd "$(dirname "$0")/.."
make -s build
nats_server=$(go tool -n nats-server)

work=$(mktemp -d "$PWD/bin/cluster.XXXXXX")
nodes=() servers=()
stop() { [ $# = 0 ] || { kill "$@" 2>/dev/null || true; wait "$@" || true; }; }
trap 'stop "${nodes[@]}"; stop "${servers[@]}"; rm -rf "$work"' EXIT

if [ -z "$store" ]; then
  store=$work/whole
  bin/gdsbench gen "$store" --docs 20k --words 2k --sketch >/dev/null
fi
bin/gdsbench reshard "$store" --shards 2 --out "$work/shards" --encoding fp16 >/dev/null

password() { echo "p$(od -An -N12 -tx1 /dev/urandom | tr -d ' ')"; }
NATS_PASSWORD=$(password)
route=nats://route:$(password)@127.0.0.1
client=nats://gdsembed:$NATS_PASSWORD@127.0.0.1
export NATS_PASSWORD GDSEMBED_NATS=$client:4222,$client:4223,$client:4224
for i in 2 3 4; do
  "$nats_server" --config deploy/nats.conf --name "nats$i" --addr 127.0.0.1 --port "422$i" --store_dir "$work/nats$i" \
    --cluster_name local --cluster "$route:622$i" --routes "$route:6222,$route:6223,$route:6224" 2>"$work/nats$i.log" &
  servers+=($!)
done

# The second replica of each shard has no store, and copies the first one's.
for i in 0 1 2 3; do
  bin/gdsserve "$work/shards/$i" --cluster local --shard "$((i % 2))/2" --listen "127.0.0.1:808$i" 2>"$work/node$i.log" &
  nodes+=($!)
done

until [ "$(bin/gdsserve status --cluster local 2>/dev/null | grep -c ' ready$')" = 4 ]; do
  for process in "${servers[@]}" "${nodes[@]}"; do
    kill -0 "$process" 2>/dev/null || { tail -n 3 "$work"/*.log >&2; exit 1; }
  done
  sleep 0.5
done
bin/gdsserve status --cluster local
echo "The nodes are the processes ${nodes[*]}, and the logs are in $work. For the status again:"
echo "GDSEMBED_NATS=$GDSEMBED_NATS bin/gdsserve status --cluster local"
wait
