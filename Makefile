PYTHON ?= python3
BIN := .venv/bin
EXTRAS := emerald,llm,mcp,modal,parquet,pettingzoo,ray,reasoning-gym,tensorboard,textarena,train
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

# Packages are installed without bytecode where that is slow, so Python must keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test lint setup kernels

demo: .venv/.base
	$(eval RUN := demo-$(shell date +%Y%m%d-%H%M%S))
	$(BIN)/rollyard eval crafter --policy scripted --count 20 --run-id $(RUN)
	@# Seed 4 unlocks every achievement in the fewest turns, which keeps the GIF small.
	$(BIN)/rollyard export $(RUN)/4 --format gif --out demo.gif

quick: setup lint
	$(BIN)/pytest --quick --quiet --numprocesses 2 --dist loadfile

test:
	$(MAKE) --jobs 3 setup lint
	@# Some tests mostly wait, so three workers are right even for two cores.
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/.dev .venv/.peers .venv/.released kernels $(if $(ROLLYARD_FULL),.venv/.agents)

# Compiled once, on the core that pip leaves idle, and not by each test worker.
kernels: .venv/.base
	$(BIN)/python -m tests.kernels

.venv/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --upgrade "pip>=25.1"
	$(PIP) --editable .
	touch $@

.venv/.dev: .venv/.base
	$(PIP) --no-compile --editable ".[$(EXTRAS)]" --group dev
	touch $@

# The real clients that the server is tested against. Their needs clash with ours and each other's.
PEER := $(BIN)/python -m pip install --quiet --no-compile --target .venv/peers
.venv/.peers: .venv/.base Makefile
	rm -rf .venv/peers
	$(PEER)/synth-ai-0.2.9 --no-deps synth-ai==0.2.9.dev6
	$(PEER)/synth-ai-0.2.23 --no-deps synth-ai==0.2.23.dev3
	@# These files import all of synth-ai's dependencies, of which its client needs three.
	for each in .venv/peers/synth-ai-*/synth_ai; do \
		rm $$each/__init__.py $$each/task/__init__.py $$each/tracing_v3/__init__.py; done
	@# Only its models of ATIF and of tasks are used, and they run on 3.11 too.
	$(PEER)/harbor --no-deps --ignore-requires-python harbor==0.26.0 pathspec toml
	$(PEER)/openenv --no-deps openenv==0.10.0
	$(PEER)/openenv --upgrade --no-warn-conflicts fastmcp==3.4.16 fastapi requests
	touch $@

# An agent program that runs inside a workspace. It takes minutes to install.
.venv/.agents: .venv/.peers
	$(subst --no-compile,,$(PEER))/mini-swe-agent mini-swe-agent==2.4.6
	touch $@

# The last release, as client and as server of this one. It is built from the clone's history.
RELEASED := a4cb87d
.venv/.released: .venv/.peers
	rm -rf .venv/released .venv/peers/rollyard-0.1.0
	if git cat-file -e $(RELEASED); then \
		git archive --prefix .venv/released/ $(RELEASED) | tar -x && \
		$(PEER)/rollyard-0.1.0 --no-deps .venv/released; fi
	touch $@
