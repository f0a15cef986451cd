#!/usr/bin/env bash
# test-wheel-gpu.sh WHEEL [PYTEST ARGUMENT...]: runs the package's tests on the GPU, apart from tests
# that download a model. python3 needs pip, pytest, protobuf, urllib3 and PyTorch.
set -euo pipefail
wheel=$(realpath "${1:?give the wheel}")
cd "$(dirname "$0")/.."
site=$(mktemp -d)
trap 'rm -rf "$site"' EXIT
python3 -m pip install -q --no-index --no-deps --target "$site" "$wheel"
PATH=$site/bin:$PATH PYTHONPATH=$site GDSEMBED_REQUIRE=cuda,torch timeout 600 python3 -m pytest \
  --ignore python/tests/test_libraries.py -m 'not downloads' "${@:2}"
