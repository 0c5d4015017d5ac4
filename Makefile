PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt $(PIP_FLAGS)

SELECT := -m "not long"

.PHONY: demo test test-all quick lint docs benchmark references

demo: $(VENV)/.core
	$(BIN)/rondo train CartPole-v1 --stop-return 450

# Many tests wait for processes that they start, so three at a time keep two cores busy.
test: $(VENV)/.dev $(VENV)/.kernels
	$(BIN)/python -m compileall -q src
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.ray_guard pytest -n 3 --dist loadgroup -q $(SELECT)

test-all:
	$(MAKE) test SELECT=

quick: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 -q -m "not slow and not long and not ray"

lint: $(VENV)/.dev docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev
	$(BIN)/mkdocs build --strict

benchmark: $(VENV)/.envs
	$(BIN)/python -m benchmarks.speed

references: $(VENV)/.envs
	$(BIN)/python -m benchmarks.learning

$(VENV)/.core: pyproject.toml constraints.txt
	@echo "Installing Rondo into $(VENV); the first time takes a few minutes."
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

# It may run while the dev extra is installed. If that disturbs it, the tests compile what is left.
$(VENV)/.kernels: $(VENV)/.core
	-OMP_NUM_THREADS=1 $(BIN)/python -m tests.warm_up
	touch $@

$(VENV)/.dev $(VENV)/.envs: $(VENV)/.%: $(VENV)/.core
	$(INSTALL) --editable ".[$*]"
	touch $@
