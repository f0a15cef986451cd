SHELL := bash
.SHELLFLAGS := -euo pipefail -c
VERSION := $(shell sed -n 's/^const Version = "\(.*\)"/\1/p' cmd/internal/cli/cli.go)

# CUDA=1 builds for the GPU and CUDA=0 for the host. The default is 1 where there is both a
# toolkit to build with and a driver to run on.
CUDA ?= $(shell scripts/cuda-env.sh >/dev/null 2>&1 && /sbin/ldconfig -p | grep 'libcuda\.so\.1' >/dev/null && echo 1 || echo 0)
DIST ?= dist
PYTHON ?= python3
WITH_CUDA := flags=$$(scripts/cuda-env.sh) && eval "$$flags" &&
GPU_TESTED := cufile device gds gds/internal/cache gds/internal/decode gds/internal/gpusketch parse internal/score internal/maxsim cmd/gdsbench server

.PHONY: run build test test-gpu gpu-binaries wheel lint ptx proto dist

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

test: wheel
	go test ./...
	bin/venv/bin/pip install -q --force-reinstall --no-deps bin/gdsembed-*.whl
	bin/venv/bin/pytest

wheel: bin/venv/bin/pytest
	rm -f bin/gdsembed-*.whl
	bin/venv/bin/pip wheel -q --no-deps -w bin .

bin/venv/bin/pytest:
	$(PYTHON) -m venv bin/venv
	bin/venv/bin/pip install -q numpy protobuf pytest urllib3

test-gpu: gpu-binaries wheel
	scripts/test-gpu.sh bin/gpu
	scripts/test-wheel-gpu.sh bin/gdsembed-*.whl

# These need no Go where they run, so they can be built on one machine and run on another.
gpu-binaries:
	$(WITH_CUDA) go test -c -tags cuda -ldflags=-s -o bin/gpu/ $(addprefix ./,$(GPU_TESTED))
	$(WITH_CUDA) go build -tags cuda -ldflags=-s -o bin/gpu/ ./cmd/gdsbench

lint:
	test -z "$$(gofmt -l . | tee -a /dev/stderr)"
	golangci-lint run
	$(WITH_CUDA) golangci-lint run --build-tags cuda

ptx:
	scripts/ptx.sh

proto:
	cd server/pb && buf generate
	buf build server/pb --as-file-descriptor-set --exclude-source-info -o python/gdsembed/gdsembed.binpb

dist:
	mkdir -p $(DIST)
	git archive --prefix=gdsembed-$(VERSION)/ -o $(DIST)/gdsembed-$(VERSION).tar.gz HEAD
