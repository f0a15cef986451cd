#!/usr/bin/env bash
# Checks that everything compiles for arm64, and runs the tests of the NEON code and its callers under QEMU.
# If QEMU is missing, this installs Debian's package, which needs root.
set -euo pipefail
cd "$(dirname "$0")/.."

if ! command -v qemu-aarch64 >/dev/null; then
  apt-get update -q
  apt-get install -qy qemu-user
fi
export CGO_ENABLED=0 GOARCH=arm64
go vet ./...
go test -short -timeout 30m -exec qemu-aarch64 ./internal/{half,codec,maxsim,score,sketch/...}
