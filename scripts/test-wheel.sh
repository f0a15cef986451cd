#!/usr/bin/env bash
# test-wheel.sh SUITE...: tests the package in a new Python environment for each suite. The suites are the functions
# below. Most of them install the wheel that "make wheel" built, and download PyTorch.
set -euo pipefail
cd "$(dirname "$0")/.."
export HF_HUB_DISABLE_TELEMETRY=1 DO_NOT_TRACK=1
tools=$(scripts/tool.sh python)/bin
wheel=$(echo bin/gdsembed-*.whl)
encoder=('sentence-transformers>=6' 'torch==2.11.*')
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# PyLate's ColBERT backend compiles code with the environment's ninja.
PATH=$work/env/bin:$PATH

# environment PACKAGE... replaces the environment.
environment() {
  rm -rf "$work/env"
  "$tools/uv" venv -q --python "${python:-$tools/python}" "$work/env"
  "$tools/uv" pip install -q --python "$work/env/bin/python" pytest "$@"
}

# Every test, with the oldest supported versions of Python and of the dependencies.
suite_oldest() {
  python=$(scripts/tool.sh oldest-python)/bin/python environment "$wheel" 'numpy==1.23.*' 'protobuf==3.20.*' 'urllib3==1.26.*'
  pytest
}

# Every test, with the newest versions. The quick tests get only the dependencies that this machine's Python can take.
suite_newest() {
  python=$(scripts/tool.sh newest-python)/bin/python environment "$wheel"
  pytest
}

# test_install REQUIREMENT installs the package beside the README's encoder, and runs the README's example.
test_install() {
  environment "$1" "${encoder[@]}"
  GDSEMBED_REQUIRE=sentence_transformers pytest python/tests/test_calls.py python/tests/test_manual.py::test_the_readme
}

suite_git() {
  test_install "git+file://$PWD@$(git rev-parse HEAD)"
}

# The wheel of "make manylinux", with neither Go nor a compiler on the path.
suite_manylinux() {
  mkdir "$work/path"
  ln -s "$(command -v rm)" "$work/path"
  PATH=$work/env/bin:$work/path test_install "${DIST:-dist}"/gdsembed-*-manylinux_2_28_"$(uname -m)".whl
}

# The README's encoder, PyTorch, PyTerrier, LangChain and LlamaIndex.
suite_encoder() {
  environment "${wheel}[pyterrier,langchain,llama-index]" langchain-tests pillow "${encoder[@]}"
  export GDSEMBED_REQUIRE=torch,transformers,sentence_transformers,pyterrier,langchain_core,langchain_tests,llama_index,PIL,ir_measures
  pytest python/tests/test_{torch,libraries,manual,langchain,llama_index}.py
}

# PyLate needs an older sentence-transformers than the README's example does.
suite_pylate() {
  environment "${wheel}[pylate,langchain]" 'torch==2.11.*'
  GDSEMBED_REQUIRE=pylate,langchain_core pytest python/tests/test_{libraries,manual}.py -k 'pylate or override or document_search'
}

# The libraries whose arrays, tables and files can be imported.
suite_formats() {
  environment "${wheel}[pylate]" 'torch==2.11.*' datasets deltalake duckdb faiss-cpu h5py jax lancedb pandas polars pylance zarr
  export GDSEMBED_REQUIRE=datasets,deltalake,duckdb,faiss,h5py,jax,lance,lancedb,pandas,polars,pyarrow,pylate,torch,zarr
  pytest python/tests/test_{importing,conversions,pairing,dlpack,metadata}.py python/tests/test_manual.py::test_moving_from_lancedb
}

for suite in "$@"; do
  echo "== the wheel: $suite"
  ("suite_$suite")
done
