#!/usr/bin/env bash
# Checks that everything compiles for arm64, and runs the tests of the NEON code and its callers under QEMU.
set -euo pipefail
cd "$(dirname "$0")/.."

qemu=$(scripts/tool.sh qemu)/qemu-aarch64
export CGO_ENABLED=0 GOARCH=arm64
go vet ./...
go test -short -timeout 30m -exec "$qemu" ./internal/{half,codec,maxsim,score,sketch/...}
