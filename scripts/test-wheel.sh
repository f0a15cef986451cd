#!/usr/bin/env bash
# test-wheel.sh BIN OLDEST: tests the wheel that "make wheel" built, in new environments. BIN is a folder
# with python and uv, and OLDEST is the oldest Python that is supported. It downloads PyTorch and a model.
set -euo pipefail
cd "$(dirname "$0")/.."
bin=$1 oldest=$2
wheel=$(echo bin/gdsembed-*.whl)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# environment PYTHON PACKAGE... replaces the environment.
environment() {
  rm -rf "$work/env"
  "$bin/uv" venv -q --python "$1" "$work/env"
  "$bin/uv" pip install -q --python "$work/env/bin/python" pytest "${@:2}"
}
pytest=$work/env/bin/pytest

environment "$oldest" "$wheel" 'numpy==1.23.*' 'protobuf==3.20.*' 'urllib3==1.26.*'
"$pytest"

environment "$bin/python" "git+file://$PWD@$(git rev-parse HEAD)"
"$pytest" python/tests/test_calls.py

# PyLate needs an older sentence-transformers than the README's example does.
environment "$bin/python" "${wheel}[pyterrier]" 'sentence-transformers>=6' 'torch==2.11.*'
GDSEMBED_REQUIRE=torch,transformers,sentence_transformers,pyterrier "$pytest" python/tests/test_{torch,libraries}.py
environment "$bin/python" "${wheel}[pylate]" 'torch==2.11.*' deltalake duckdb faiss-cpu h5py lancedb pandas polars pylance zarr
GDSEMBED_REQUIRE=pylate "$pytest" python/tests/test_libraries.py -k pylate
# PyLate's ColBERT backend compiles code with the environment's ninja.
PATH=$work/env/bin:$PATH GDSEMBED_REQUIRE=deltalake,duckdb,faiss,h5py,lance,lancedb,pandas,polars,pyarrow,pylate,torch,zarr \
  "$pytest" python/tests/test_{importing,conversions}.py
