PYTHON ?= python3
DATA ?= $(or $(TOPEKA_DATA),../shared/data)
BIN := .venv/bin
# uv comes through pip. It finds the Python that .python-version names, or downloads it.
UV := .uv/bin/uv
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python -c constraints.txt
# Each of the two workers has one core, so further BLAS threads would only contend.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

.PHONY: demo test test-slow lint crash-test bench bench-shapes bench-crm bench-nights bench-census bench-accuracy bench-guards bench-campaigns constraints

demo: .venv/has-core
	$(BIN)/topeka demo demo
	@echo "First put topeka on your path: source $(BIN)/activate"

test: .venv/has-test
	$(PYTEST) -m "not slow"

test-slow: .venv/has-test
	$(PYTEST) -m slow

lint: .venv/has-test .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

crash-test: .venv/has-test
	TOPEKA_KILLS=72 $(PYTEST) -rP --show-capture=stdout tests/product/test_kills.py

bench: .venv/has-bench .venv-peers/has-peers
	$(BIN)/python -m benchmarks.speed $(ARGS)
	$(BIN)/python -m benchmarks.shape_comparisons $(ARGS)

bench-shapes: .venv/has-bench
	$(BIN)/python -m benchmarks.workloads $(ARGS)

bench-crm: .venv/has-bench
	$(BIN)/python -m benchmarks.crm $(ARGS)

bench-nights: .venv/has-bench
	$(BIN)/python -m benchmarks.long_term_growth $(ARGS)

bench-census: .venv/has-bench
	$(BIN)/python -m benchmarks.census_speed $(DATA) $(ARGS)

bench-accuracy: .venv/has-bench .venv-peers/has-peers
	$(BIN)/python -m benchmarks.accuracy $(DATA)
	$(BIN)/python -m benchmarks.surveys $(DATA)
	$(BIN)/python -m benchmarks.census $(DATA)

bench-guards: .venv/has-core
	$(BIN)/python -m benchmarks.guards $(DATA) $(ARGS)

bench-campaigns: .venv/has-bench
	$(BIN)/python -m benchmarks.campaigns $(DATA) $(ARGS)

constraints: $(UV)
	$(UV) pip compile --quiet --universal --upgrade --all-extras --group peers --no-header --no-annotate \
		--python-version $$(cat .python-version) pyproject.toml -o constraints.txt

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet -c constraints.txt uv

.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --seed --clear .venv

.venv/has-core: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(INSTALL) -e .
	@touch $@

.venv/has-%: pyproject.toml constraints.txt .venv/pyvenv.cfg
	$(INSTALL) -e '.[$*]'
	@touch $@

# glum and CatBoost have no wheel for Python 3.15.
.venv-peers/has-peers: pyproject.toml constraints.txt | $(UV)
	$(UV) venv --quiet --clear --no-project --python 3.14 .venv-peers
	$(UV) pip install --quiet --compile-bytecode --python .venv-peers -c constraints.txt --group peers
	@touch $@
