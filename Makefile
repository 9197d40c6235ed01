# Every target does its own set-up: it needs only Python 3.11+ and make.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python
export UV_CONSTRAINT := $(CURDIR)/constraints.txt
export AWS_EC2_METADATA_DISABLED := true
unexport PYTHONDONTWRITEBYTECODE

# Even collecting tests/jobs makes each worker import PyTorch.
QUICK := -n 3 -m "not slow" --ignore tests/jobs
TESTS := $(if $(LONG),-n 3 --timeout 900,$(if $(SLOW),-n 4 -m "not long",$(QUICK)))

.PHONY: demo test lint bench hosts campaign libraries projects gpu-wheels gpu-check cluster dev

demo: .venv/cli.stamp
	$(BIN)/facejob run face_or_not --preset sample

test: dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --dist loadgroup $(TESTS) $(ARGS)

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: dev
	$(BIN)/python -m bench $(ARGS)

hosts: dev
	$(BIN)/python -m bench.hosts $(ARGS)

campaign: dev
	$(BIN)/python -m bench.campaign $(ARGS)

projects: dev
	$(BIN)/python -m bench.projects $(ARGS)

libraries: dev
	$(BIN)/python -m bench.libraries $(ARGS)

# For a GPU machine with its own PyTorch and no network, take .wheels along. See docs/gpu.md.
gpu-wheels:
	rm -rf .wheels
	$(PYTHON) -m pip download --quiet --dest .wheels --no-deps --only-binary :all: --python-version 3.12 \
		--platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 -c constraints.txt -r bench/gpu/wheels.txt

ifeq ($(wildcard .wheels/*.whl),)
gpu-check: dev
	$(BIN)/python -m bench.gpu $(ARGS)
else
gpu-check:
	$(PYTHON) -m pip install --quiet --no-index --no-deps --upgrade --target .wheels/site .wheels/*.whl
	PYTHONPATH=$(CURDIR)/src:$(CURDIR)/.wheels/site $(PYTHON) -m bench.gpu $(ARGS)
endif

cluster: dev
	[ -x .tools/apptainer/bin/apptainer ] || micromamba create -q -y -p "$(CURDIR)/.tools/apptainer" -c conda-forge apptainer
	$(BIN)/python -m bench.cluster $(ARGS)

dev: .venv/dev.stamp

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt uv

.venv/cli.stamp: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	@touch $@

.venv/dev.stamp: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[jobs,kubernetes]' --group dev
	@touch $@
