# Short names for the CMake builds. WERROR=ON makes warnings errors, as they are in CI.
# NVCC is NVIDIA's compiler, for our CUDA kernels, and GGML is the prefix of a ggml, for other GPUs. Each can be a
# path, none, fetch, or auto, which fetches only what this machine's GPU needs. A choice is remembered until `make clean`.
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
WERROR ?= OFF
PREFIX ?= /usr/local
PORT ?= 8080
ARCHITECTURES ?= amd64 arm64
-include $(wildcard build/choice-*.mk)
TOOLKITS = auto
NVCC ?= $(TOOLKITS)
GGML ?= $(TOOLKITS)
ggml_prefix = $(if $(filter auto fetch,$(GGML)),$$(tools/find-ggml $(GGML)),$(GGML))
debian_architecture = $(if $(filter aarch64,$(shell uname -m)),arm64,amd64)
comma = ,
PYTHON = .venv/bin/python
C_FILES = $(shell find include src tests bench examples -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh')
FUZZ_SECONDS ?= 600
MAKEFLAGS += --no-print-directory

remember = $(if $(filter command,$(origin $(1))),&& echo '$(1) ?= $($(1))' >build/choice-$(1).mk)

# $(call build,FOLDER,CMAKE OPTIONS)
configure = cmake -S . -B $(1) -DLAGOON_WERROR=$(WERROR) -DLAGOON_GGML="$(ggml_prefix)" -DLAGOON_NVCC="$(NVCC)" $(2) --log-level=WARNING
build = $(call configure,$(1),$(2)) && cmake --build $(1) -j $(JOBS)

pytest = $(PYTHON) -m pytest -n $(JOBS) --dist worksteal --build=$(1)
clang_without_ggml = -DCMAKE_C_COMPILER=clang -DLAGOON_GGML=none -DLAGOON_NVCC=none -DLAGOON_TESTS=ON -DLAGOON_EMULATION=OFF

.PHONY: all run test test-all test-slow test-sanitized test-threads test-packages fuzz lint format install package gpu-kit clean python vulkan

all:
	@mkdir -p build $(call remember,NVCC) $(call remember,GGML)
	@NVCC=$(NVCC) GGML=$(GGML) tools/install-packages build
	$(call build,build)
	@build/lagoon --list-devices

# These are for every GPU, not only this machine's.
test test-slow test-sanitized lint gpu-kit: TOOLKITS = fetch
package: NVCC = fetch

run: all
	@sed 's/PORT/$(PORT)/' models/try-the-demo.txt
	build/lagoon serve --demo --alias demo --port $(PORT)

test: python
	$(call build,build,-DLAGOON_TESTS=ON -DLAGOON_ASSERTS=ON)
	$(call pytest,build) -m 'not slow'

test-all: test test-slow test-sanitized test-threads

test-slow: python vulkan
	@tools/install-packages agents
	@tools/install-agents
	$(call build,build,-DLAGOON_TESTS=ON -DLAGOON_ASSERTS=ON)
	$(call pytest,build) -m slow

test-sanitized: python
	$(call build,build-sanitized,-DLAGOON_TESTS=ON -DLAGOON_EMULATION=OFF -DLAGOON_CUDA_TARGETS=80 -DLAGOON_SANITIZE=address$(comma)undefined)
	$(call pytest,build-sanitized) -m 'not slow'

test-threads: python
	@tools/install-packages clang
	$(call build,build-threads,$(clang_without_ggml) -DLAGOON_SANITIZE=thread)
	$(call pytest,build-threads) -k 'test_soak or test_scheduling or test_server or test_demo or test_every_type'

fuzz: python
	@tools/install-packages clang
	$(call configure,build-fuzz,$(clang_without_ggml) -DLAGOON_SANITIZE=address$(comma)undefined$(comma)fuzzer-no-link)
	cmake --build build-fuzz -j $(JOBS) --target fuzzers
	basename -s .tar.xz tests/fuzz/corpus/* | xargs -P $(JOBS) -n 1 tools/fuzz build-fuzz $(FUZZ_SECONDS)

lint: python
	@tools/install-packages lint
	@clang-format --dry-run --Werror $(C_FILES)
	$(call configure,build-lint,-DLAGOON_TESTS=ON -DLAGOON_EMULATION=OFF)
	@sed -n 's/^ *"file": "\(.*\)",*$$/\1/p' build-lint/compile_commands.json | sort -u | \
	  xargs -d '\n' -P $(JOBS) -n 1 clang-tidy --quiet -p build-lint
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy
	@tools/lint-workflows

format: python
	@tools/install-packages lint
	@clang-format -i $(C_FILES)
	$(PYTHON) -m ruff format

python:
	@tools/install-packages build test
	@cmp -s tests/requirements.txt .venv/requirements.txt || { python3 -m venv .venv && \
	  $(PYTHON) -m pip install --quiet -r tests/requirements.txt && cp tests/requirements.txt .venv/; }

# For the tests: a driver that runs on the CPU, and the latest ggml with the C library that it needs.
vulkan: python
	@tools/install-lavapipe
	@tools/fetch-ggml deps/latest-ggml debian $(debian_architecture) libc6 libgcc-s1 libstdc++6 libgomp1

# What is built is configured again only for a new choice, since sudo's PATH can lack the compiler that was used.
has_new_choice = $(filter command,$(origin NVCC) $(origin GGML))
install: $(if $(wildcard build/lagoon),$(if $(has_new_choice),all),all)
	cmake --build build -j $(JOBS)
	cmake --install build --prefix $(PREFIX)

package: all python
	@tools/install-packages package
	for each in $(ARCHITECTURES); do packaging/build-packages $$each $(JOBS) || exit; done

test-packages: package vulkan
	$(call pytest,build) tests/packages

gpu-kit: all
	tools/make-gpu-kit build

clean:
	rm -rf build build-sanitized build-threads build-fuzz build-lint build-packages
