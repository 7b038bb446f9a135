# Short names for the CMake builds. WERROR=ON makes warnings errors, as they are in CI.
# GGML=PREFIX names the ggml to use for GPUs, and GGML=none builds without.
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
WERROR ?= OFF
PREFIX ?= /usr/local
PORT ?= 8080
GGML ?= $(shell tools/find-ggml $(GGML_EXTRAS))
comma = ,
PYTHON = .venv/bin/python
C_FILES = $(shell find include src tests bench -name '*.[ch]')
MAKEFLAGS += --no-print-directory

# $(call build,FOLDER,CMAKE OPTIONS)
configure = cmake -S . -B $(1) -DLAGOON_WERROR=$(WERROR) -DLAGOON_GGML="$(GGML)" $(2) --log-level=WARNING
build = $(call configure,$(1),$(2)) && cmake --build $(1) -j $(JOBS)

.PHONY: all run test test-release test-sanitized lint format install clean python

all:
	@tools/install-packages build
	$(call build,build)

run: all
	@sed 's/PORT/$(PORT)/' models/try-the-demo.txt
	build/lagoon serve --demo --alias demo --port $(PORT)

test: test-release test-sanitized

# A Vulkan driver that runs on the CPU.
test-release: GGML_EXTRAS = mesa-lavapipe
test-release: python
	$(call build,build,-DLAGOON_TESTS=ON)
	$(PYTHON) -m pytest --build=build

test-sanitized: python
	$(call build,build-sanitized,-DLAGOON_TESTS=ON -DLAGOON_SANITIZE=address$(comma)undefined)
	$(PYTHON) -m pytest --build=build-sanitized

lint: python
	@tools/install-packages lint
	@clang-format --dry-run --Werror $(C_FILES)
	$(call configure,build-lint,-DLAGOON_TESTS=ON -DLAGOON_EMULATION=OFF)
	@sed -n 's/^ *"file": "\(.*\)",*$$/\1/p' build-lint/compile_commands.json | sort -u | \
	  xargs -d '\n' -P $(JOBS) -n 1 clang-tidy --quiet -p build-lint
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy

format: python
	@tools/install-packages lint
	@clang-format -i $(C_FILES)
	$(PYTHON) -m ruff format

python:
	@tools/install-packages build test
	@cmp -s tests/requirements.txt .venv/requirements.txt || { python3 -m venv .venv && \
	  $(PYTHON) -m pip install --quiet -r tests/requirements.txt && cp tests/requirements.txt .venv/; }

install: all
	cmake --install build --prefix $(PREFIX)

clean:
	rm -rf build build-sanitized build-lint
