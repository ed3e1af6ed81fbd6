# Every target sets up what it needs in .venv. Only `cluster` needs a compiler.

PYTHON ?= python3
TORCH ?= 2.13.0
# pip takes torch's CPU build wherever it can see one. On Linux, point this at PyTorch's index of
# CPU wheels if yours has none.
TORCH_INDEX ?=
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/pyg_diffgeo

BIN := .venv/bin
PIP := $(BIN)/python -m pip

.PHONY: demo test lint cluster bench pretrain docs wheel

demo: .venv/.package
	$(BIN)/pyg-diffgeo demo --overwrite

test: .venv/.extra-test
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadgroup $(PYTEST_ARGS)

lint: .venv/.extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The wheel fits one build of torch and one Python, so those name its folder in the cache.
cluster: .venv/.package
	set -e; \
	wheels="$(CACHE)/$$($(BIN)/python -c 'import platform, sys, torch; \
		print(f"torch-{torch.__version__}-{sys.implementation.cache_tag}-{platform.machine()}")')"; \
	if ! ls "$$wheels"/torch_cluster-*.whl >/dev/null 2>&1; then \
		echo "Compiling torch-cluster; this takes about ten minutes, once."; \
		$(PIP) install --quiet setuptools wheel ninja; \
		PATH="$(CURDIR)/$(BIN):$$PATH" CFLAGS=-g0 CXXFLAGS=-g0 $(PIP) wheel --no-build-isolation \
			--no-deps --no-cache-dir --wheel-dir "$$wheels" torch-cluster==1.6.3; \
	fi; \
	$(PIP) install --quiet --no-deps --force-reinstall "$$wheels"/torch_cluster-*.whl

# The flexibility benchmark needs PYG_DIFFGEO_DATA.
bench: .venv/.extra-bench
	set -e; for script in benchmarks/speed/*.py; do \
		$(BIN)/python -m benchmarks.speed.$$(basename $$script .py); \
	done

# Needs PYG_DIFFGEO_DATA. Run it again to resume; delete build/pretrain to start afresh.
pretrain: .venv/.extra-pretrain
	$(BIN)/python -m benchmarks.simulations.peptides build/pretrain/peptides
	OMP_NUM_THREADS=1 $(BIN)/torchrun --standalone --local-addr=127.0.0.1 --nproc-per-node=2 \
		-m benchmarks.pretrain build/pretrain pyg_diffgeo/learn/pretrained

# Builds the site in build/site. Any warning, such as a broken link, is an error.
docs: .venv/.extra-docs
	NO_MKDOCS_2_WARNING=1 PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/mkdocs build

# Installs a wheel of the last commit, through a git URL, into a scratch folder, and runs it there.
wheel: .venv/.package
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	$(PIP) wheel --quiet --no-deps --wheel-dir "$$scratch" "git+file://$(CURDIR)"; \
	$(PIP) install --quiet --no-deps --target "$$scratch/site" "$$scratch"/*.whl; \
	cd "$$scratch"; export PYTHONPATH="$$scratch/site"; test -f site/pyg_diffgeo/py.typed; \
	"$(CURDIR)/$(BIN)/python" -c 'import pyg_diffgeo, os; assert "site" + os.sep in pyg_diffgeo.__file__'; \
	site/bin/pyg-diffgeo demo

.venv/.torch:
	$(PYTHON) -m venv .venv
	$(PIP) install --quiet $(if $(TORCH_INDEX),--index-url $(TORCH_INDEX)) torch==$(TORCH)
	touch $@

.venv/.package: pyproject.toml .venv/.torch
	$(PIP) install --quiet --editable .
	touch $@

.venv/.extra-%: .venv/.package
	$(PIP) install --quiet --editable ".[$*]"
	touch $@
