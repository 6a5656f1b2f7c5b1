# The interpreter of .python-version has every library. Any newer one works without onnxruntime and pymetis.
PINNED_PYTHON := python$(shell cat .python-version)
PYTHON ?= $(shell $(PINNED_PYTHON) -V >/dev/null 2>&1 && echo $(PINNED_PYTHON) || echo python3)
# On Linux, PyPI's torch is the CUDA build, with 3 GB of libraries. Without a GPU, PyTorch's own index has a small one.
TORCH_BUILD ?= $(shell [ "$$(uname)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1 && echo cpu || echo default)
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu
WORKERS ?= 2
BIN := .venv/bin
PIP_INSTALL := pip install --no-compile
SITE_PACKAGES = $$($(BIN)/python -c "import sysconfig; print(sysconfig.get_path('purelib'))")
# The last torch that PyG imports beside.
PYG_TORCH := torch==2.15.0
PYG := torch-geometric==2.8.1
AZURITE := azurite@3.38.0

# Arguments: the environment, and pip's requirement for torch.
install_cpu_torch = [ $(TORCH_BUILD) != cpu ] \
	|| $(1)/bin/$(PIP_INSTALL) --no-deps --retries 1 --timeout 15 --index-url $(TORCH_CPU_INDEX) $(2) \
	|| echo "The CPU build of torch is not available from $(TORCH_CPU_INDEX). Installing the default build."

.PHONY: demo test test-pyg test-triton test-gpu-host lint install install-azurite install-dgl install-pyg pins schema

demo: .venv/installed
	$(BIN)/nodelore demo

# Most tests are too small to gain from threads, so each worker gets one. A file's tests share fixtures, and a worker.
test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile --ignore tests/gnn/kernels/gpu

test-pyg: .venv-pyg/installed
	OMP_NUM_THREADS=1 .venv-pyg/bin/python -m pytest -m pyg --numprocesses $(WORKERS) --dist loadfile

# Triton interprets or compiles, as it is told at import, so each mode takes a process.
test-triton: .venv/installed-dev
	$(BIN)/$(PIP_INSTALL) --quiet --constraint constraints.txt triton
	OMP_NUM_THREADS=1 TRITON_INTERPRET=1 $(BIN)/pytest tests/gnn/kernels/gpu/test_interpreted.py & interpreter_pid=$$!; \
	OMP_NUM_THREADS=1 TRITON_INTERPRET=0 $(BIN)/pytest tests/gnn/kernels/gpu/test_compiled.py; compiler_status=$$?; \
	wait $$interpreter_pid && exit $$compiler_status

# GPU hosts often have an older Python and torch, and few libraries. `benchmarks.gpu` must import there from a checkout.
test-gpu-host: .venv-gpu-host/installed
	PYTHONPATH=src .venv-gpu-host/bin/python -m compileall -q pipeline featurizers gnn src/nodelore/runs benchmarks/gpu
	PYTHONPATH=src .venv-gpu-host/bin/python -c "import pkgutil, benchmarks.gpu as package; \
		[__import__(module.name) for module in pkgutil.iter_modules(package.__path__, 'benchmarks.gpu.')]"

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

install: .venv/installed-dev

install-azurite: .azurite/installed

install-dgl: .venv/installed-dgl

install-pyg: .venv-pyg/installed

pins:
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version $$(cat .python-version) --upgrade \
		--no-annotate --custom-compile-command "make pins" --quiet --output-file constraints.txt

schema: .venv/installed
	$(BIN)/nodelore schema > docs/config.schema.json
	$(BIN)/python -X utf8 docs/make_reference.py > docs/reference.md

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(call install_cpu_torch,.venv,--constraint constraints.txt torch)
	$(BIN)/$(PIP_INSTALL) --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(call install_cpu_torch,.venv,--constraint constraints.txt torch)
	$(BIN)/$(PIP_INSTALL) --constraint constraints.txt --editable ".[dev]"
	touch $@ .venv/installed

# Microsoft's emulator of Azure Storage. The tests start it with its telemetry disabled.
.azurite/installed:
	npm install --prefix .azurite --ignore-scripts --no-audit --no-fund --loglevel error $(AZURITE)
	touch $@

# DGL's last usable wheel is tagged for Python 3.11, but it loads its library through ctypes and so works on any.
.venv/installed-dgl: | $(BIN)/python
	$(BIN)/$(PIP_INSTALL) --no-deps --python-version 3.11 --only-binary=:all: --upgrade --target $(SITE_PACKAGES) dgl==1.1.3
	touch $@

# It holds an older torch and PyG, and finds every other package in .venv.
.venv-pyg/installed: .venv/installed-dev
	$(BIN)/python -m venv .venv-pyg
	echo "import site; site.addsitedir('$(SITE_PACKAGES)')" > $$(echo .venv-pyg/lib/python*/site-packages)/shared.pth
	$(call install_cpu_torch,.venv-pyg,$(PYG_TORCH))
	.venv-pyg/bin/$(PIP_INSTALL) $(PYG_TORCH) $(PYG)
	touch $@

.venv-gpu-host/installed: benchmarks/gpu/requirements.txt | .venv/installed-dev
	PYENV_VERSION=3.12 $(BIN)/uv venv --quiet --clear --no-project --python 3.12 .venv-gpu-host
	$(BIN)/uv pip install --quiet --python .venv-gpu-host --requirement $<
	touch $@
