# Each target does its own set-up, in .venv, .e2e and .bench.
PYTHON ?= python3
BIN := .venv/bin
FILESYSTEM := .e2e/mcp/node_modules/@modelcontextprotocol/server-filesystem
UV = UV_PYTHON=.e2e/$@/bin/python .e2e/$@/bin/uv pip
IN_PARALLEL := --numprocesses auto --maxprocesses 4 --dist worksteal

# The tests start hundreds of processes. Without cached bytecode, each would compile the package.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-programs test-quick docs readme lint test-install test-browser test-temporal test-lowest test-newest \
	e2e bench bench-temporal clean

demo: .venv/demo.stamp
	@$(BIN)/statemachine-agent demo

test: .venv/dev.stamp
	$(BIN)/python -m pytest $(IN_PARALLEL) -rfEs --no-fold-skipped

test-programs: .venv/dev.stamp
	$(BIN)/python -m pytest -m needs

test-quick: .venv/dev.stamp
	$(BIN)/python -m pytest -q tests/core tests/middleware tests/test_help.py tests/test_surface.py

docs: .venv/dev.stamp .venv/docs.stamp
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/site
	@echo "The manual is in build/site/index.html"

# The README's diagram is that of the README's own example.
readme: .venv/dev.stamp
	mkdir -p build
	sed -n '/^```python/,/^```$$/{/^```/d;p}' README.md > build/readme.py
	cd build && ../$(BIN)/statemachine-agent diagram --agent readme:agent --compact --into ../README.md $(CHECK)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports --no-logo
	$(MAKE) --no-print-directory readme CHECK=--check

test-install: .venv/dev.stamp
	$(BIN)/python -m pytest -m install

test-browser: .venv/dev.stamp .venv/browser.stamp .e2e/js/node_modules/mermaid
	$(BIN)/python -m pytest -m browser

test-temporal: .e2e/servers/bin/temporal $(FILESYSTEM) .venv/dev.stamp
	$(BIN)/python -m pytest -m servers

test-lowest: VERSION := 3.11
test-lowest: RESOLUTION := lowest-direct
test-newest: VERSION := 3.15
test-newest: RESOLUTION := highest
# The lowest versions are those of the package's own requirements. Then they are held.
test-lowest test-newest: .e2e/servers/bin/temporal $(FILESYSTEM)
	$(call from_conda_forge,$@,python=$(VERSION) uv)
	$(UV) compile --quiet --resolution $(RESOLUTION) --extra all pyproject.toml -o .e2e/$@/held.txt
	$(UV) install --quiet -c .e2e/$@/held.txt -e '.[dev]'
	.e2e/$@/bin/python -m pytest $(IN_PARALLEL) -m 'not e2e and not install and not browser'

bench-temporal: .e2e/servers/bin/temporal .venv/dev.stamp
	$(BIN)/python -m benchmarks.on_temporal

e2e: .e2e/llama/bin/llama-server .e2e/ollama/bin/ollama .e2e/smol.gguf .venv/dev.stamp
	$(BIN)/python -m pytest -m e2e -s tests/e2e

bench: .bench/stamp
	.bench/bin/python benchmarks/peers/compare.py docs/turn_cost.svg
	.bench/bin/python -m benchmarks.bill
	.bench/bin/python benchmarks/streamed.py
	.bench/bin/python benchmarks/full_stack.py
	.bench/bin/python benchmarks/growth.py
	.bench/bin/python benchmarks/saving.py
	.bench/bin/python benchmarks/quota.py
	.bench/bin/python benchmarks/lateness.py
	.bench/bin/python benchmarks/policy.py

.bench/stamp: pyproject.toml benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .bench
	.bench/bin/python -m pip install --quiet --disable-pip-version-check -e '.[anthropic,cost,openai,otel]' \
		-r benchmarks/peers/requirements.txt
	@touch $@

clean:
	rm -rf .venv .e2e .bench build dist *.egg-info loop.svg loop.dot

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else \
		"Python 3.11 or later is needed; name it with: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

EXTRA_demo := render
.venv/%.stamp: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e '.[$(or $(EXTRA_$*),$*)]'
	@touch $@
.PRECIOUS: .venv/%.stamp

define from_conda_forge
	@command -v micromamba >/dev/null || { echo "This target needs micromamba, to install $(2)." \
		"Install it (https://mamba.readthedocs.io), put it on PATH, and run this again." >&2; exit 1; }
	micromamba create --yes --quiet -p $(CURDIR)/.e2e/$(1) --override-channels -c conda-forge $(2)
endef

.e2e/llama/bin/llama-server:
	$(call from_conda_forge,llama,'llama.cpp=9222=cpu_mkl*')

.e2e/ollama/bin/ollama:
	$(call from_conda_forge,ollama,'ollama=0.24=cpu*')

.e2e/servers/bin/temporal:
	$(call from_conda_forge,servers,temporalio-cli postgresql)

.e2e/smol.gguf: | .venv/e2e.stamp
	$(BIN)/python tests/e2e/to_gguf.py HuggingFaceTB/SmolLM2-360M-Instruct $@.part
	mv $@.part $@

.e2e/js/node_modules/mermaid:
	mkdir -p .e2e/js
	npm install --silent --no-audit --no-fund --prefix .e2e/js mermaid@11

$(FILESYSTEM):
	mkdir -p .e2e/mcp
	npm install --silent --no-audit --no-fund --prefix .e2e/mcp @modelcontextprotocol/server-filesystem
