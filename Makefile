PYTHON ?= python3
PYTHONS ?= python3.11 python3.12 python3.13
BIN := .venv/bin
ENGINE := $(wildcard runtime/engine/*) api/plugin/trampoline.cpp hardware/kernel_api.py

.PHONY: install demo wheel test test-extras test-vendor test-install fuzz fuzz-engine lint

# Editors, mypy and import-linter follow imports through these links, which pyproject.toml names.
LAYOUT := build/layout
install: .venv/installed
	@rm -rf $(LAYOUT) && mkdir -p $(LAYOUT)/ttc
	@ln -rs api/* hardware dialects runtime compiler models $(LAYOUT)/ttc

.venv/installed: pyproject.toml setup.py $(ENGINE)
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	mkdir -p build
	$(BIN)/python examples/mlp.py build/mlp.mlir
	$(BIN)/ttc compile build/mlp.mlir -o build/mlp.ttc
	$(BIN)/ttc run build/mlp.ttc --check

# For any Linux of this CPU with glibc 2.28 or later, and this version of Python.
wheel:
	$(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir build/dist .

test: install
	$(BIN)/pytest -q -n 2 -m 'not extras and not slow'

# PyTorch, transformers and ONNX are large, so their tests are apart, with the slowest of the rest.
test-extras: install
	$(BIN)/pip install --quiet 'torch==2.13.0' --editable '.[dev,torch,onnx]' transformers onnx-ir
	$(BIN)/pytest -q -n 2 -m 'extras or slow'

# TTNN_PYTHON is an interpreter that has ttnn 0.81.1 and a card or ttsim.
test-vendor: install
	TTNN_PYTHON='$(TTNN_PYTHON)' $(BIN)/pytest -q -n 2 --dist loadfile tests/vendor/test_*.py

# Tries what is committed, with each of PYTHONS.
test-install:
	$(PYTHON) tests/install.py $(PYTHONS)

fuzz: install
	$(BIN)/python tests/fuzz.py --graphs 2000

# Random kernel binaries, on an engine that GCC builds with ASan and UBSan.
SANITIZED := build/sanitized
TRIALS ?= 20000
$(SANITIZED)/_engine.so: $(ENGINE) | install
	$(BIN)/pip install --quiet --upgrade --target $(SANITIZED) pybind11
	g++ -std=c++17 -O1 -g1 -shared -fPIC -fvisibility=hidden -fwrapv -ffp-contract=off -Wno-psabi \
	    -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS \
	    -Wl,--wrap=__gxx_personality_v0 \
	    $$(PYTHONPATH=$(SANITIZED) $(BIN)/python -m pybind11 --includes) runtime/engine/*.cpp -o $@

fuzz-engine: $(SANITIZED)/_engine.so
	rm -rf $(SANITIZED)/ttc
	cp -rs $(CURDIR)/api $(SANITIZED)/ttc
	cp -rs $(addprefix $(CURDIR)/,hardware runtime) $(SANITIZED)/ttc
	rm $(SANITIZED)/ttc/runtime/_engine*.so && cp $< $(SANITIZED)/ttc/runtime
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
	    ASAN_OPTIONS=detect_leaks=0 PYTHONPATH=$(SANITIZED) \
	    $(BIN)/python tests/simulator/fuzz_kernels.py --trials $(TRIALS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=$(LAYOUT) $(BIN)/lint-imports --no-cache
