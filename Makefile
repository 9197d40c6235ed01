# Every target does its own set-up: it needs only Python 3.11+ and make.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python
export UV_CONSTRAINT := $(CURDIR)/constraints.txt
export AWS_EC2_METADATA_DISABLED := true
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench hosts campaign libraries projects gpu-check cluster dev

demo: .venv/cli.stamp
	$(BIN)/facejob run face_or_not --preset sample

test: dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 4 --dist loadgroup $(if $(SLOW),,-m "not slow") $(ARGS)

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

# A GPU machine may have no network, so this installs nothing. docs/gpu.md says what it needs.
gpu-check:
	PYTHONPATH=src$${PYTHONPATH:+:$$PYTHONPATH} $(if $(wildcard .venv/dev.stamp),$(BIN)/python,$(PYTHON)) -m bench.gpu $(ARGS)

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
