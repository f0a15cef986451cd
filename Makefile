SHELL := bash
.SHELLFLAGS := -euo pipefail -c
MAKEFLAGS += --no-print-directory
VERSION := $(shell sed -n 's/^const Version = "\(.*\)"/\1/p' cmd/internal/cli/cli.go)
# With -trimpath, Go's build cache serves a clone in any folder.
export GOFLAGS := $(sort -trimpath $(shell go env GOFLAGS))

# CUDA=1 builds for the GPU and CUDA=0 for the host. The default is 1 where there is both a
# toolkit to build with and a driver to run on.
CUDA ?= $(shell scripts/cuda-env.sh >/dev/null 2>&1 && /sbin/ldconfig -p | grep 'libcuda\.so\.1' >/dev/null && echo 1 || echo 0)
DIST ?= dist
PYTHON ?= python3
WITH_CUDA := flags=$$(scripts/cuda-env.sh) && eval "$$flags" &&
# make lint runs go vet's checks. Running them here too would analyse every dependency again.
GO_TEST := go test -vet=off
# $(call tool,NAME) is the folder of a tool, which is installed on first use.
tool = $$(scripts/tool.sh $1)

.PHONY: run build wheel dist manylinux ptx proto lint generated
run: build
	@bin/gdsbench

build:
ifeq ($(CUDA),1)
	@echo "building bin/gdsbench and bin/gdsserve for the GPU" >&2
	@$(WITH_CUDA) go build -tags cuda -o bin/ ./cmd/gdsbench ./cmd/gdsserve
else
	@echo "building bin/gdsbench and bin/gdsserve for the host (the GPU build needs a CUDA toolkit and NVIDIA's driver)" >&2
	@go build -o bin/ ./cmd/gdsbench ./cmd/gdsserve
endif

wheel: bin/venv/bin/pytest
	rm -f bin/gdsembed-*.whl
	bin/venv/bin/pip wheel -q --no-deps -w bin .

bin/venv/bin/pytest: pyproject.toml
	$(PYTHON) -m venv bin/venv
	bin/venv/bin/pip install -q numpy protobuf pytest urllib3
	touch $@

# A source archive of the last commit, in the form that PyPI takes.
dist:
	source=$$(mktemp -d) && trap 'rm -rf "$$source"' EXIT && git archive HEAD | tar -xC "$$source" && \
	  $(call tool,python)/bin/uv build -q --sdist --out-dir $(DIST) "$$source"

manylinux: dist
	rm -f $(DIST)/gdsembed-*.whl
	scripts/manylinux.sh $(DIST)/gdsembed-$(VERSION).tar.gz $(DIST)

ptx:
	NVCC=$(call tool,nvcc)/bin/nvcc scripts/ptx.sh

proto:
	cd server/pb && $$(../../scripts/tool.sh proto)/bin/buf generate
	$(call tool,proto)/bin/buf build server/pb --as-file-descriptor-set --exclude-source-info -o python/gdsembed/gdsembed.binpb

# Fails if the committed PTX or protobuf code is out of date.
generated: proto
	git diff --exit-code server/pb python/gdsembed/gdsembed.binpb
	NVCC=$(call tool,nvcc)/bin/nvcc scripts/ptx.sh --check

.PHONY: lint-go lint-python
lint: lint-python lint-go

lint-go:
	test -z "$$(gofmt -l . | tee -a /dev/stderr)"
	go mod tidy -diff
	$(call tool,lint)/bin/golangci-lint run
	export CUDA_HOME=$(call tool,cuda13) && $(WITH_CUDA) $(call tool,lint)/bin/golangci-lint run --build-tags cuda

lint-python:
	$(call tool,python)/bin/ruff check
	$(call tool,python)/bin/ruff format --check
	git ls-files -z '*.py' ':!python/tests' | xargs -0 $(call tool,python)/bin/mypy

# The quick tests. They need only Go, a C compiler and Python.
.PHONY: test test-go test-python test-models
test: wheel
	@$(MAKE) -j2 --output-sync --assume-old=wheel test-go test-python

test-go:
	$(GO_TEST) -short ./...

test-python: wheel
	bin/venv/bin/pip install -q --force-reinstall --no-deps bin/gdsembed-*.whl
	bin/venv/bin/pytest

# The tests that encode text with ColBERTv2. They download PyTorch and the model.
test-models: wheel
	scripts/test-wheel.sh encoder pylate

# The slow tests. Each step installs its own tools, and can be run alone.
LONG := $(addprefix long-,go race fuzz python libraries manifests tryouts nocgo arm64 confined cuda packages)
.PHONY: test-long $(LONG)
test-long:
	@$(MAKE) --keep-going $(LONG)

long-go:
	$(GO_TEST) -timeout 30m ./...

# The skipped tests start no goroutines of their own, and each takes over a minute under the race detector.
long-race:
	$(GO_TEST) -race -short -timeout 30m -skip 'SmallCommitsStayBounded|PowerLossAfterEveryCall|DamageToEveryFile' ./...

long-fuzz:
	$(GO_TEST) ./server -run '^$$' -fuzz Requests -fuzztime 20s

long-python: wheel
	GDSEMBED_LONG=1 scripts/test-wheel.sh oldest newest

long-libraries: wheel
	GDSEMBED_LONG=1 scripts/test-wheel.sh encoder pylate formats

long-manifests:
	scripts/test-manifests.sh $(call tool,kubernetes)/bin

long-tryouts:
	timeout 20m scripts/test-tryouts.sh

long-nocgo:
	CGO_ENABLED=0 $(GO_TEST) -short ./gds ./cufile

long-arm64:
	scripts/test-arm64.sh

long-confined:
	scripts/test-confined.sh

long-cuda:
	for toolkit in cuda12 cuda13; do \
	  CUDA_HOME=$(call tool,$$toolkit) && export CUDA_HOME; \
	  $(GO_TEST) -count=1 ./cufile -run ABI; \
	  $(MAKE) gpu-binaries; \
	  scripts/test-outside.sh; \
	done

long-packages: manylinux
	scripts/test-manylinux.sh $(DIST)
	DIST=$(DIST) scripts/test-wheel.sh manylinux git

.PHONY: test-gpu gpu-binaries
test-gpu: gpu-binaries wheel
	scripts/test-gpu.sh bin/gpu
	scripts/test-wheel-gpu.sh bin/gdsembed-*.whl

# The last two have AVX-512 and AMX code, which a GPU server can run and many other machines cannot.
GPU_TESTED := cufile device gds gds/internal/cache gds/internal/decode gds/internal/fetch gds/internal/gpusketch parse internal/score \
	cmd/gdsbench server internal/maxsim internal/sketch/internal/kernels

# The binaries need no Go where they run, so they can be built on one machine and run on another.
gpu-binaries:
	$(WITH_CUDA) $(GO_TEST) -c -tags cuda -ldflags=-s -o bin/gpu/ $(addprefix ./,$(GPU_TESTED))
	$(WITH_CUDA) go build -tags cuda -ldflags=-s -o bin/gpu/ ./cmd/gdsbench
