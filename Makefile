VENV ?= .venv
BIN = $(VENV)/bin
UV_DIRECTORY = $(CURDIR)/.uv
UV := $(or $(shell command -v uv),$(UV_DIRECTORY)/bin/uv)
INSTALL = "$(UV)" pip install --quiet --python $(VENV) --editable

.PHONY: report test test-slow lint benchmark sample uv

report: $(VENV)/.package
	$(BIN)/conjucheck run

test: $(VENV)/.group-test
	$(BIN)/pytest -n auto --dist worksteal -m "not slow"

test-slow: $(VENV)/.group-test $(VENV)/.extras
	$(BIN)/pytest -n auto --dist worksteal -m slow

lint: $(VENV)/.group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.group-benchmark
	$(BIN)/python -m benchmarks

sample: $(VENV)/.package
	$(BIN)/conjucheck run bishop-10 --seed 1 --format md --out reports/sample

# Runs outside the checkout, where a version manager does not apply .python-version to python3.
uv:
	@test -x "$(UV)" || { cd / && python3 -m venv "$(UV_DIRECTORY)" && \
		"$(UV_DIRECTORY)/bin/python" -m pip install --quiet uv; } || \
		python3 -m pip install --quiet --upgrade --target "$(UV_DIRECTORY)" uv

# A stamp file, so that the environment is recreated when .python-version changes.
$(VENV)/.created: .python-version | uv
	"$(UV)" venv --quiet --clear $(VENV)
	@touch $@

$(VENV)/.package: pyproject.toml $(VENV)/.created | uv
	$(INSTALL) .
	@touch $@

$(VENV)/.extras: pyproject.toml $(VENV)/.created | uv
	$(INSTALL) ".[blackjax,dask,numpyro]"
	@touch $@

$(VENV)/.group-%: pyproject.toml $(VENV)/.created | uv
	$(INSTALL) . --group $*
	@touch $@
