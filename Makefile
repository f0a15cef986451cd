SHELL := bash
.SHELLFLAGS := -euo pipefail -c
VERSION := $(shell sed -n 's/^const version = "\(.*\)"/\1/p' cmd/gdsbench/main.go)

# CUDA=1 builds for the GPU and CUDA=0 for the host. The default is 1 where there is both a
# toolkit to build with and a driver to run on.
CUDA ?= $(shell scripts/cuda-env.sh >/dev/null 2>&1 && /sbin/ldconfig -p | grep 'libcuda\.so\.1' >/dev/null && echo 1 || echo 0)
DIST ?= dist
WITH_CUDA := flags=$$(scripts/cuda-env.sh) && eval "$$flags" &&
GPU_TESTED := cufile device gds parse internal/score internal/maxsim cmd/gdsbench

.PHONY: run build test test-gpu gpu-binaries lint ptx dist

run: build
	@bin/gdsbench

build:
ifeq ($(CUDA),1)
	@echo "building bin/gdsbench for the GPU" >&2
	@$(WITH_CUDA) go build -tags cuda -o bin/gdsbench ./cmd/gdsbench
else
	@echo "building bin/gdsbench for the host (the GPU build needs a CUDA toolkit and NVIDIA's driver)" >&2
	@go build -o bin/gdsbench ./cmd/gdsbench
endif

test:
	go test ./...

test-gpu: gpu-binaries
	scripts/test-gpu.sh bin/gpu

# These need no Go where they run, so they can be built on one machine and run on another.
gpu-binaries:
	$(WITH_CUDA) go test -c -tags cuda -ldflags=-s -o bin/gpu/ $(addprefix ./,$(GPU_TESTED))
	$(WITH_CUDA) go build -tags cuda -ldflags=-s -o bin/gpu/ ./cmd/gdsbench

lint:
	test -z "$$(gofmt -l . | tee /dev/stderr)"
	golangci-lint run
	$(WITH_CUDA) golangci-lint run --build-tags cuda

ptx:
	scripts/ptx.sh

dist:
	mkdir -p $(DIST)
	git archive --prefix=gdsembed-$(VERSION)/ -o $(DIST)/gdsembed-$(VERSION).tar.gz HEAD
