#!/usr/bin/env bash
# Uses the last commit as a stranger would, in the host build and the cuda build: a new module
# imports it from a git URL and from a clone, and the release archive runs the main job. With no NVIDIA driver,
# the cuda build runs on the toolkit's stub library, and so must fall back to the host.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
module=$(go list -m) clone=$PWD commit=$(git rev-parse HEAD)
if ! /sbin/ldconfig -p | grep 'libcuda\.so\.1' >/dev/null; then
  ln -s "$(find -L "${CUDA_HOME:?name a CUDA toolkit}" -name libcuda.so -print -quit)" "$work/libcuda.so.1"
  export LD_LIBRARY_PATH=$work
fi

make dist DIST="$work"
tar -C "$work" -xzf "$work"/gdsembed-*.tar.gz
for cuda in 0 1; do
  make -C "$work"/gdsembed-*/ CUDA=$cuda
done
"$work"/gdsembed-*/bin/gdsbench gen "$work/store" --docs 10

mkdir "$work/service"
cd "$work/service"
cat > main.go <<GO
package main

import (
	"context"
	"log"

	"$module/gds"
)

func main() {
	engine, err := gds.Open("../store", gds.Options{})
	if err != nil {
		log.Fatal(err)
	}
	// It exits without Close, which must be clean too.
	if batch, err := engine.Read(context.Background(), []int64{3, 1}); err != nil || len(batch.Lengths) != 2 {
		log.Fatal(batch, err)
	}
	log.Print(engine.Device(), " ", engine.Info().DeviceReason)
}
GO
export GOPRIVATE=$module GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$clone.insteadOf" GIT_CONFIG_VALUE_0="https://$module"
go mod init service
go get "$module/gds@$commit"
go mod tidy
go run .
eval "$(bash "$(go list -m -f '{{.Dir}}' "$module")/scripts/cuda-env.sh")"
go run -tags cuda .

# The manual's commands, which use a clone beside the module.
ln -s "$clone" "$work/gdsembed"
sed -n '/^## Install/,/^## Read/p' "$clone/docs/library.md" | sed -n '/^```sh/,/^```/p' | grep -v '^```' | bash -e
./service
