# Each target sets up what it needs in .venv.
PYTHON ?= python3
# MXNet needs NumPy 1.23, which needs Python 3.11 or older.
MXNET_PYTHON ?= $(shell command -v python3.11 >/dev/null && python3.11 -c 'print("python3.11")' 2>/dev/null || echo $(PYTHON))

VENV := $(CURDIR)/.venv
BIN := $(VENV)/bin
PIP := "$(BIN)/python" -m pip install --quiet
NATIVE := $(shell find include src python -name '*.h' -o -name '*.cc' -o -name '*.pyx' -o -name '*.pxd')
CXX_FILES := $(filter %.h %.cc,$(NATIVE))
export PATH := $(BIN):$(PATH)

.PHONY: build demo test lint format parity nightly bench check-all clean

build: .venv/.built

demo: build
	"$(BIN)/widend" demo

test: build .venv/.test
	"$(BIN)/pytest" $(ARGS)

lint: build .venv/.lint
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/cython-lint" $(filter %.pyx %.pxd,$(NATIVE))
	"$(BIN)/clang-format" --dry-run --Werror $(CXX_FILES)
	"$(BIN)/mypy"

format: .venv/.lint
	"$(BIN)/ruff" check --fix-only --quiet
	"$(BIN)/ruff" format
	"$(BIN)/clang-format" -i $(CXX_FILES)

parity: build .venv/.test .venv/.mxnet
	WIDEND_MXNET_PYTHON="$(VENV)/mxnet/bin/python" "$(BIN)/pytest" tests/parity $(ARGS)

nightly: build .venv/.test
	"$(BIN)/pytest" tests/nightly --verbose --durations=0 --durations-min=1 $(ARGS)

bench: build .venv/.mxnet .venv/.torch
	"$(BIN)/widend" opperf --against mxnet,torch,numpy \
		--python mxnet="$(VENV)/mxnet/bin/python" --python torch="$(VENV)/torch/bin/python" $(ARGS)

check-all: build .venv/.test
	"$(BIN)/pytest" tests/packaging --verbose $(ARGS)

clean:
	rm -rf .venv build dist python/*.egg-info python/widend/*.so python/widend/*.dylib

.venv/.tools: requirements/build.txt
	$(PYTHON) -m venv .venv
	$(PIP) -r $<
	@touch $@

.venv/.built: .venv/.tools $(NATIVE) CMakeLists.txt setup.py pyproject.toml
	@echo "Building widend (the first time takes about two minutes on two cores)"
	WIDEND_BUILD_DIR=build/dev $(PIP) --no-build-isolation --editable .
	@touch $@

.venv/.test: pyproject.toml | .venv/.built
	WIDEND_BUILD_DIR=build/dev $(PIP) --no-build-isolation --editable ".[test]"
	@touch $@

.venv/.lint: requirements/lint.txt | .venv/.tools
	$(PIP) -r $<
	@touch $@

# MXNet has no working wheel for some machines. The tests and benchmarks then skip it, saying why.
.venv/.mxnet: requirements/mxnet.txt | .venv/.tools
	$(MXNET_PYTHON) -m venv .venv/mxnet
	-.venv/mxnet/bin/python -m pip install --quiet --only-binary :all: -r $< && touch $@

.venv/.torch: requirements/torch.txt | .venv/.tools
	$(PYTHON) -m venv .venv/torch
	.venv/torch/bin/python -m pip install --quiet -r $<
	@touch $@
