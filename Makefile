# Each target sets up what it needs in .venv.
PYTHON ?= python3
# MXNet needs NumPy 1.23, which needs Python 3.11 or older.
MXNET_PYTHON ?= $(shell command -v python3.11 >/dev/null && python3.11 -c 'print("python3.11")' 2>/dev/null || echo $(PYTHON))

# Those that get a wheel: by default each supported one on the PATH.
DIST_PYTHONS ?= $(foreach v,$(VERSIONS),$(shell python$v -c 'import sys; print(sys._base_executable)' 2>/dev/null))

VERSIONS := 3.10 3.11 3.12 3.13 3.14
VENV := $(CURDIR)/.venv
BIN := $(VENV)/bin
PIP := "$(BIN)/python" -m pip install --quiet
NATIVE := $(shell find include src python -name '*.h' -o -name '*.cc' -o -name '*.pyx' -o -name '*.pxd')
CUDA_FILES := $(shell find src tests/cuda_host -name '*.cu' -o -name '*.cuh') $(wildcard tests/cuda_host/*.[hc]* tests/cuda_host/include/*.h tests/cuda_host/include/cub/*.h)
CXX_FILES := $(filter %.h %.cc,$(NATIVE)) $(CUDA_FILES) $(wildcard examples/*.cc)

# Without a CUDA toolkit, nvcc comes from NVIDIA's wheels.
ifeq ($(CUDACXX)$(shell command -v nvcc),)
NVCC_SETUP := .venv/.nvcc
WITH_NVCC := CUDACXX="$(VENV)/nvcc/nvidia/cu13/bin/nvcc"
endif
ifeq ($(shell command -v actionlint),)
ACTIONLINT_SETUP := .venv/.actionlint
endif
# With interpreter $1, builds for WIDEND_CUDA=$2 into the folder $3.
install_variant = WIDEND_CUDA=$2 WIDEND_BUILD_DIR=$3/cmake $1 -m pip install --quiet \
	--no-build-isolation --no-deps --no-index --upgrade --target $3/site .
# Fails, with the reason, where the GPU tests would all skip.
REQUIRE_GPU := -c "import widend; widend.nd.zeros(1, widend.gpu())"
COMMA := ,
NIGHTLY := tests/nightly --verbose -o console_output_style=count
SITE_PACKAGES := -c "import sysconfig; print(sysconfig.get_path('purelib'))"

USER_PATH := $(PATH)
export PATH := $(BIN):$(PATH)

# Workers share the cores, so their threads must not wait by spinning. Some tests take several GiB.
IN_PARALLEL := OMP_WAIT_POLICY=passive "$(BIN)/pytest" --numprocesses auto --maxprocesses 4 --dist worksteal
QUICK_TESTS := $(addprefix tests/unittest/,ops dispatch autograd bags nd optimizer project/test_dependencies.py project/test_imports.py project/test_public_api.py)
INSTALL_CHECKS := $(addprefix check-install-,$(VERSIONS) numpy1 clang)
GPU_STEPS := $(addprefix gpu-,embedding unit nightly bench sanitizer)
SLOW_CHECKS := cuda-check check-exhaustive check-random-calls check-aarch64 check-nvcc check-sanitizers check-threads check-fuzzing check-narrowing check-network check-packages $(INSTALL_CHECKS)

.PHONY: build demo check test lint lint-workflows format docs reference parity nightly bench dist clean
.PHONY: check-all $(SLOW_CHECKS)
.PHONY: emulated-build test-emulated test-gpu $(GPU_STEPS)

build: .venv/.built

demo: build
	"$(BIN)/widend" demo

check: lint
	$(IN_PARALLEL) --quiet -m "not gpu" $(QUICK_TESTS) $(ARGS)

# Status 5 means that ARGS chose none of a part's tests; without ARGS that is an error.
test: build .venv/.test
	$(IN_PARALLEL) -m "not exhaustive and not mpi" $(ARGS) $(if $(ARGS),|| test $$? = 5)
	"$(BIN)/pytest" -m "not exhaustive and mpi" $(ARGS) $(if $(ARGS),|| test $$? = 5)

lint: build .venv/.test .venv/.lint
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	@"$(BIN)/cython-lint" $(filter %.pyx %.pxd,$(NATIVE))
	@"$(BIN)/clang-format" --dry-run --Werror $(CXX_FILES)
	"$(BIN)/mypy"

lint-workflows: $(ACTIONLINT_SETUP)
	PATH="$(VENV)/actionlint/bin:$$PATH" actionlint

docs: build .venv/.docs
	"$(BIN)/mkdocs" build --strict

format: .venv/.lint
	"$(BIN)/ruff" check --fix-only --quiet
	"$(BIN)/ruff" format
	@"$(BIN)/clang-format" -i $(CXX_FILES)

reference: build .venv/.test
	"$(BIN)/python" tools/reference.py
	"$(BIN)/python" tools/chart.py

parity: build .venv/.test .venv/.mxnet .venv/.fbgemm
	WIDEND_MXNET_PYTHON="$(VENV)/mxnet/bin/python" WIDEND_FBGEMM_PYTHON="$(VENV)/torch/bin/python" \
		"$(VENV)/torch/bin/python" -m pytest tests/parity $(ARGS)

nightly: build .venv/.test .venv/.mxnet
	WIDEND_MXNET_PYTHON="$(VENV)/mxnet/bin/python" "$(BIN)/pytest" $(NIGHTLY) $(ARGS)

bench: build .venv/.test .venv/.mxnet .venv/.torchrec .venv/.jaxdecomp
	"$(BIN)/widend" opperf --against mxnet,torch,numpy,fbgemm,torchrec,jaxdecomp \
		--python mxnet="$(VENV)/mxnet/bin/python" --python torch="$(VENV)/torch/bin/python" \
		--python fbgemm="$(VENV)/torch/bin/python" --python jaxdecomp="$(VENV)/jax/bin/python" \
		--python torchrec="$(VENV)/torch/bin/python" \
		$(if $(filter --ops% --category%,$(ARGS)),,--category lookups$(COMMA)bags) $(ARGS)

dist: .venv/.dist
	"$(BIN)/python" tools/build_dist.py $(DIST_PYTHONS)

# ---- Slower checks. Each part also runs alone. ----

check-all:
	$(MAKE) --keep-going --jobs=1 $(SLOW_CHECKS)

$(SLOW_CHECKS): build .venv/.test

check-exhaustive:
	"$(BIN)/pytest" -m exhaustive $(ARGS)

check-random-calls: .venv/.mxnet
	WIDEND_RANDOM_CALLS=128000 WIDEND_MXNET_PYTHON="$(VENV)/mxnet/bin/python" \
		"$(BIN)/pytest" tests/parity/test_random_calls.py $(ARGS)

$(INSTALL_CHECKS): check-install-%: .venv/.dist
	"$(BIN)/pytest" --verbose tests/packaging/test_install.py -k $* $(ARGS)

check-aarch64:
	"$(BIN)/pytest" --verbose tests/packaging/test_aarch64.py $(ARGS)

check-nvcc: $(NVCC_SETUP)
	$(WITH_NVCC) "$(BIN)/pytest" --verbose tests/packaging/test_cuda_build.py $(ARGS)

check-sanitizers:
	"$(BIN)/pytest" --verbose tests/packaging/test_sanitizer.py -k "not (fuzzing or odd_calls)" $(ARGS)

check-threads:
	"$(BIN)/pytest" --verbose tests/packaging/test_thread_sanitizer.py $(ARGS)

check-fuzzing:
	"$(BIN)/pytest" --verbose tests/packaging/test_sanitizer.py -k "fuzzing or odd_calls" $(ARGS)

check-narrowing:
	"$(BIN)/pytest" --verbose tests/packaging/test_narrowing.py $(ARGS)

check-network: .venv/.torch
	"$(VENV)/torch/bin/python" -m pytest --verbose tests/network $(ARGS)

check-packages: .venv/.packages .venv/.packages-mxnet
	WIDEND_PACKAGES_MXNET_PYTHON="$(VENV)/packages-mxnet/bin/python" \
		"$(VENV)/packages/bin/python" -m pytest --verbose tests/packages $(ARGS)

# ---- CUDA without a GPU ----

emulated-build: build .venv/.test
	$(call install_variant,"$(BIN)/python",host,build/emulated)

test-emulated: emulated-build
	build/emulated/cmake/tests/cuda_host/launch_test
	PYTHONPATH="$(CURDIR)/build/emulated/site" "$(BIN)/python" $(REQUIRE_GPU)
	PYTHONPATH="$(CURDIR)/build/emulated/site" $(IN_PARALLEL) -m gpu $(ARGS)

# nvcc compiles each operator's file alone, so none may rely on its neighbours' includes.
cuda-check: .venv/.tools $(NVCC_SETUP)
	printf '%s\n' src/ops/*/*.cc src/bags/common/*.cc | xargs -P 2 -n 8 $(CXX) -std=c++20 -fsyntax-only -Iinclude -Isrc
	$(WITH_NVCC) "$(BIN)/cmake" -S . -B build/cuda-check -G Ninja --log-level=WARNING \
		-DWIDEND_CUDA=1 -DWIDEND_CUDA_ARCH=90 -DWIDEND_WERROR=ON -DWIDEND_PYTHON=OFF
	"$(BIN)/cmake" --build build/cuda-check --target cuda_check

# ---- On a GPU. These use $(PYTHON) and its packages as they are, and need no network. ----

test-gpu $(GPU_STEPS): PATH := $(USER_PATH)

test-gpu:
	$(PYTHON) tools/gpu_steps.py $(GPU_STEPS:gpu-%=%) $(ARGS)

$(GPU_STEPS): gpu-%:
	$(PYTHON) tools/gpu_steps.py $* $(ARGS)

clean:
	rm -rf .venv build dist python/*.egg-info python/widend/*.so python/widend/*.dylib python/widend/_native/*.so

.venv/.tools: requirements/build.txt
	$(PYTHON) -m venv .venv
	$(PIP) -r $<
	@touch $@

.venv/.built: .venv/.tools $(NATIVE) $(wildcard src/device/*/*.cmake) CMakeLists.txt setup.py pyproject.toml
	@echo "Building widend (the first time takes about four minutes on two cores)"
	WIDEND_BUILD_DIR=build/dev $(PIP) --no-build-isolation --editable .
	@touch $@

.venv/.test: pyproject.toml | .venv/.built
	WIDEND_BUILD_DIR=build/dev $(PIP) --no-build-isolation --editable ".[test]"
	@touch $@

.venv/.lint: requirements/lint.txt | .venv/.tools
	$(PIP) -r $<
	@touch $@

.venv/.dist: requirements/dist.txt | .venv/.tools
	$(PIP) -r $<
	@touch $@

.venv/.docs: requirements/docs.txt | .venv/.tools
	$(PIP) -r $<
	@touch $@

.venv/.actionlint: | .venv/.tools
	micromamba create --quiet --yes --prefix "$(VENV)/actionlint" --channel conda-forge actionlint=1.7.12
	@touch $@

.venv/.nvcc: requirements/nvcc.txt | .venv/.tools
	$(PIP) --upgrade --target .venv/nvcc -r $<
	ln -sfn lib .venv/nvcc/nvidia/cu13/lib64
	ln -sf libcudart.so.13 .venv/nvcc/nvidia/cu13/lib/libcudart.so
	@touch $@

# MXNet has no working wheel for some machines. The tests and benchmarks then skip it, saying why.
.venv/.mxnet: requirements/mxnet.txt | .venv/.tools
	$(MXNET_PYTHON) -m venv .venv/mxnet
	-.venv/mxnet/bin/python -m pip install --quiet --only-binary :all: -r $< && touch $@

# It also sees .venv's packages, so that widend and PyTorch can run in one process.
.venv/.torch: requirements/torch.txt | .venv/.tools
	$(PYTHON) -m venv .venv/torch
	.venv/torch/bin/python -m pip install --quiet -r $<
	echo "import site; site.addsitedir('$$("$(BIN)/python" $(SITE_PACKAGES))')" \
		> "$$(.venv/torch/bin/python $(SITE_PACKAGES))/widend-venv.pth"
	@touch $@

# gluoncv refuses to import beside PyTorch 2. Like .venv/torch, this sees .venv's packages.
.venv/.packages: requirements/packages.txt requirements/packages-imports.txt | .venv/.test
	$(PYTHON) -m venv .venv/packages
	echo "import site; site.addsitedir('$$("$(BIN)/python" $(SITE_PACKAGES))')" \
		> "$$(.venv/packages/bin/python $(SITE_PACKAGES))/widend-venv.pth"
	.venv/packages/bin/python -m pip install --quiet -r requirements/packages-imports.txt
	.venv/packages/bin/python -m pip install --quiet --no-deps -r $<
	@touch $@

.venv/.packages-mxnet: $(wildcard requirements/packages*.txt) requirements/mxnet.txt | .venv/.tools
	$(MXNET_PYTHON) -m venv .venv/packages-mxnet
	-.venv/packages-mxnet/bin/python -m pip install --quiet --only-binary :all: -r requirements/packages-mxnet.txt && \
		.venv/packages-mxnet/bin/python -m pip install --quiet --no-deps -r requirements/packages.txt && touch $@

# Like MXNet, it is skipped where it has no wheel.
.venv/.fbgemm: requirements/fbgemm.txt .venv/.torch
	-.venv/torch/bin/python -m pip install --quiet --only-binary :all: -r $< && touch $@

# Its own requirements would replace FBGEMM's build for CPUs by the one for GPUs.
.venv/.torchrec: requirements/torchrec.txt .venv/.fbgemm
	-.venv/torch/bin/python -m pip install --quiet -r $< && \
		.venv/torch/bin/python -m pip install --quiet --no-deps torchrec==1.8.0 && touch $@

.venv/.jaxdecomp: requirements/jaxdecomp.txt | .venv/.tools
	$(PYTHON) -m venv .venv/jax
	-.venv/jax/bin/python -m pip install --quiet -r $< && touch $@
