#!/usr/bin/env bash
# Has a real Kubernetes API server, on the loopback interface, validate deploy/. It runs no pod.
#   scripts/test-manifests.sh FOLDER    the folder has etcd, kube-apiserver and kubectl
set -euo pipefail
PATH=$(realpath "$1"):$PATH
cd "$(dirname "$0")/.."
work=$(mktemp -d)
servers=()
trap 'kill -KILL "${servers[@]}"; wait 2>/dev/null; rm -rf "$work"' EXIT

etcd --data-dir "$work/etcd" --listen-client-urls http://127.0.0.1:23790 --advertise-client-urls http://127.0.0.1:23790 \
  --listen-peer-urls http://127.0.0.1:23800 2>"$work/etcd.log" &
servers+=($!)
openssl genrsa -out "$work/key" 2048 2>/dev/null
echo 'secret,admin,1,system:masters' >"$work/tokens"
kube-apiserver --etcd-servers http://127.0.0.1:23790 --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port 16443 \
  --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24 --cert-dir "$work" --token-auth-file "$work/tokens" \
  --service-account-key-file "$work/key" --service-account-signing-key-file "$work/key" --service-account-issuer test 2>"$work/api.log" &
servers+=($!)

ask() { kubectl --server https://127.0.0.1:16443 --certificate-authority "$work/apiserver.crt" --token secret --cache-dir "$work/cache" "$@"; }
until ask get --raw /readyz >/dev/null 2>&1; do
  [ $SECONDS -lt 120 ] || { tail "$work"/*.log >&2; exit 1; }
  sleep 1
done
ask create namespace test
ask label namespace test pod-security.kubernetes.io/warn=restricted
ask --namespace test create secret generic gdsembed --from-literal={nats-password,route-password,read-tokens,write-tokens}=test
ask --namespace test apply --validate=strict --warnings-as-errors -k deploy
