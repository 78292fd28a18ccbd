# Everything that these targets make or fetch goes under build/.
export PYTHON ?= python3
VENV := $(CURDIR)/build/venv
export PATH := $(VENV)/bin:$(PATH)
C_FILES = $(shell find include src python tests examples -name '*.[ch]' -o -name '*.cuh')

# $(call build,FOLDER,CMAKE OPTIONS) and $(call using,FOLDER) COMMAND
build = $(VENV)/bin/cmake -S . -B build/$(1) -G Ninja --log-level=WARNING -DPLIANT_PYTHON=ON \
	-DPython_EXECUTABLE=$(VENV)/bin/python $(2) && $(VENV)/bin/cmake --build build/$(1)
using = PLIANT_BUILD=$(CURDIR)/build/$(1) PYTHONPATH=$(CURDIR)/build/$(1)/python:$(CURDIR)/tools
comma := ,
DEVELOP := -DPLIANT_TESTS=ON -DPLIANT_WERROR=ON -DCMAKE_C_FLAGS=-g

.PHONY: all demo develop test models test-models test-sanitizers test-threads test-arm test-install \
	test-manual bench bench-gpu serve test-serving bench-serving fuzz lint format clean
.PRECIOUS: $(VENV)/%.installed

all: $(VENV)/build.installed
	$(call build,release)

demo: all $(VENV)/demo.installed
	@# A machine with an NVIDIA driver may still lack the kernel compiler.
	@if command -v nvidia-smi >/dev/null; then $(VENV)/bin/pip install -q nvidia-cuda-nvrtc-cu12; fi
	$(call using,release) python examples/speak.py build/demo

serve: all $(VENV)/triton.installed
	@if command -v nvidia-smi >/dev/null; then $(VENV)/bin/pip install -q nvidia-cuda-nvrtc-cu12; fi
	$(VENV)/bin/python examples/serve.py build/release/triton build/served $(ARGS)

develop: $(VENV)/test.installed
	tools/prerequisites.sh test
	$(call build,dev,$(DEVELOP))

test: develop
	$(VENV)/bin/ctest --test-dir build/dev --output-on-failure
	$(call using,dev) python -m pytest -q -n auto --maxprocesses 4

models: $(VENV)/targets.installed
	PYTHONPATH=tools $(VENV)/bin/python tools/export.py

test-models: develop models
	$(call using,dev) python -m pytest -q -s tests/models

# Python itself leaks, so leaks are looked for in the C tests and in the command.
test-sanitizers: develop
	$(call build,sanitize,$(DEVELOP) -DPLIANT_SANITIZE=address$(comma)undefined \
		-DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG="-O1 -g1")
	$(VENV)/bin/ctest --test-dir build/sanitize --output-on-failure
	$(call using,sanitize) ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:exitcode=99 \
	LD_PRELOAD="$$(cc -print-file-name=libasan.so) $$(cc -print-file-name=libstdc++.so)" \
	python -m pytest -q -n auto --maxprocesses 4

test-threads: develop
	$(call build,threads,$(DEVELOP) -DPLIANT_SANITIZE=thread -DCMAKE_BUILD_TYPE=Debug) \
		--target threads fake_cuda fake_nvrtc
	$(call using,dev) PLIANT_BUILD=$(CURDIR)/build/threads python -m pytest -q tests/stress -k threads

test-arm: develop
	tools/prerequisites.sh arm
	$(VENV)/bin/cmake -S . -B build/arm -G Ninja --log-level=WARNING -DPLIANT_WERROR=ON \
		-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc
	$(VENV)/bin/cmake --build build/arm --target pliant_cli
	$(call using,dev) python -m pytest -q tests/arm

test-install: develop
	$(call using,dev) python -m pytest -q tests/install

test-manual: develop $(VENV)/demo.installed
	tools/prerequisites.sh browser
	$(call using,dev) python -m pytest -q -n 2 tests/manual

test-serving: develop $(VENV)/triton.installed
	$(call using,dev) python -m pytest -q tests/serving

bench-serving: all $(VENV)/triton.installed
	$(call using,release) python bench/serving.py build/release/triton build/served $(ARGS)

# Each target in turn, on one core. What fails is written to build/fuzz/failed.
TARGETS ?= tensor flags engine onnx
SECONDS_EACH ?= 1200
fuzz: $(VENV)/test.installed
	tools/prerequisites.sh fuzz
	$(VENV)/bin/cmake -S . -B build/fuzz -G Ninja --log-level=WARNING -DCMAKE_C_COMPILER=clang \
		-DCMAKE_BUILD_TYPE=RelWithDebInfo -DPLIANT_SANITIZE=address,undefined -DPLIANT_FUZZ=ON
	$(VENV)/bin/cmake --build build/fuzz --target $(TARGETS:%=fuzz_%)
	$(VENV)/bin/python tests/fuzz/seeds.py build/fuzz/seeds
	for target in $(TARGETS); do \
		mkdir -p build/fuzz/corpus/$$target build/fuzz/failed && \
		build/fuzz/tests/fuzz/fuzz_$$target build/fuzz/corpus/$$target build/fuzz/seeds/$$target \
			-artifact_prefix=build/fuzz/failed/$$target- -max_total_time=$(SECONDS_EACH) -max_len=4096 \
			-timeout=60 -rss_limit_mb=4096 -close_fd_mask=3 -print_final_stats=1 $(ARGS) || exit 1; \
	done

bench: all $(VENV)/targets.installed
	@# Without --no-deps it brings a package that sends usage data.
	$(VENV)/bin/pip install -q --no-deps openvino
	$(call using,release) python bench/compare.py $(ARGS)

bench-gpu: all $(VENV)/targets.installed
	$(call using,release) python bench/frozen.py $(ARGS)

lint: develop $(VENV)/lint.installed
	$(VENV)/bin/python tools/check_layers.py
	$(VENV)/bin/clang-format --dry-run --Werror $(C_FILES)
	echo $(filter %.c,$(C_FILES)) | xargs -n 8 -P "$$(nproc)" clang-tidy --quiet -p build/dev \
		--extra-arg=-fno-caret-diagnostics
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy

format: $(VENV)/lint.installed
	$(VENV)/bin/clang-format -i $(C_FILES)
	$(VENV)/bin/ruff format

clean:
	rm -rf build

$(VENV)/ready:
	tools/prerequisites.sh
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install -q --upgrade pip
	touch $@

$(VENV)/targets.installed: $(VENV)/models.installed tools/targets-requirements.txt
	$(VENV)/bin/pip install -q --no-deps -r tools/targets-requirements.txt
	touch $@

# Only the server in it is used. Its Python part would hold NumPy back.
$(VENV)/triton.installed: $(VENV)/serve.installed
	$(VENV)/bin/pip install -q --no-deps nvidia-pytriton==0.7.0
	touch $@

# One of the dependency groups in pyproject.toml.
$(VENV)/%.installed: $(VENV)/ready pyproject.toml
	$(VENV)/bin/pip install -q --group $*
	touch $@
