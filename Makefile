PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: run test lint check

run: $(VENV)/installed
	$(BIN)/farm submit configs/softmax_sweep.yaml

test: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

check: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed; name one with: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

PIP_INSTALL := $(BIN)/pip install --constraint constraints.txt
# pip uses one core, so the engines compile on the others while torch and Ray are installed.
# If that fails, they are compiled when they are first used.
FOR_ENGINES := chardet numba psutil pydantic ruamel.yaml
compiling = $(BIN)/python -m farm.device_sim.precompile $(1) & \
	$(2); installed=$$?; wait; exit $$installed

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP_INSTALL) $(FOR_ENGINES)
	$(call compiling,values timing,$(PIP_INSTALL) --editable .)
	touch $@

# Byte-compiling every module of torch, Ray and Triton takes a minute, and few are ever imported.
# Those few must then be cached when they are.
unexport PYTHONDONTWRITEBYTECODE
$(VENV)/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP_INSTALL) --no-compile $(FOR_ENGINES)
	$(call compiling,values timing hazards,$(PIP_INSTALL) --no-compile --editable '.[dev]')
	touch $@ $(VENV)/installed
