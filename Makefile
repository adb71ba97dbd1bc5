PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
BUILT = dra_driver/sandbox/built
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --constraint constraints.txt

# The Python in which nvidia-nvml-dev, and so nvml.h, is installed.
HEADER_PYTHON ?= $(BIN)/python
NVML_INCLUDE = $(shell '$(HEADER_PYTHON)' -c 'import nvidia.cu13 as p; print(list(p.__path__)[0] + "/include")')

.PHONY: all demo test lint generate assets clean

## Set up .venv with dra-driver in it.
all: $(VENV)/.installed

## Run examples/ in a sandbox.
demo: $(VENV)/.installed
	@PATH='$(abspath $(BIN))':"$$PATH" scripts/demo.sh

## Every check that CI makes.
test: lint
	$(BIN)/pytest -n 2 --dist loadscope $(PYTEST_ARGS)

lint: $(VENV)/.installed-dev
	$(MAKE) --silent --always-make assets WERROR=-Werror
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

## After a change to api/kubelet or to the claim parameters.
generate: $(VENV)/.installed-dev
	$(BIN)/python scripts/generate.py .

# The sandbox's files that are not Python. Building or installing the package runs this.
assets:
	$(MAKE) -C native/simulator OUT=../../$(BUILT) NVML_INCLUDE='$(NVML_INCLUDE)'
	rm -rf $(BUILT)/deploy
	cp -R deploy $(BUILT)/deploy

clean:
	rm -rf $(VENV) $(BUILT) dist .mypy_cache .ruff_cache .pytest_cache .import_linter_cache .hypothesis

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt $(shell find native deploy -type f) | $(BIN)/python
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@ $(VENV)/.installed
