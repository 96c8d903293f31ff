PYTHON ?= python3
BIN := .venv/bin
UV := .tools/bin/uv
# cuda13, cuda12 or cpu. Without a usable GPU the installed build stays, because a cluster's login
# node shares .venv with its GPU nodes.
INSTALLED_BUILD := $(patsubst .venv/installed-%,%,$(wildcard .venv/installed-*))
ifndef JAX_BUILD
JAX_BUILD := $(or $(shell $(PYTHON) scripts/choose_cuda.py),$(INSTALLED_BUILD),cpu)
endif
ifeq ($(filter cpu cuda12 cuda13,$(JAX_BUILD)),)
$(error JAX_BUILD is "$(JAX_BUILD)", but must be cpu, cuda12 or cuda13)
endif

# Paths reach the recipes through the environment, so the shell never parses them.
override CONFIG := $(value CONFIG)
override DATA := $(value DATA)
override RUN := $(value RUN)
export CONFIG DATA RUN COUNT

.PHONY: help setup demo train sample test lint wheel bench bench-quality reproduce pins

help: ## list the targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/make \1\t\2/p' Makefile | expand -t 20

setup: .venv/installed-$(JAX_BUILD) ## install into .venv; JAX_BUILD=cpu, cuda12 or cuda13 overrides

demo: setup ## train on the bundled images
	$(BIN)/ganntk train

train: setup ## train, with CONFIG=name-or-file, DATA=source and ARGS="more flags"
	$(BIN)/ganntk train $${CONFIG:+--config "$$CONFIG"} $${DATA:+--data "$$DATA"} $(ARGS)

sample: setup ## write new images, with RUN=directory, COUNT=n and ARGS="more flags"
	$(BIN)/ganntk sample $${RUN:+"$$RUN"} $${COUNT:+--count "$$COUNT"} $(ARGS)

test: lint ## lint, check types and run the tests
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: setup ## lint, and check types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

wheel: setup ## build the wheel, and train with it outside the checkout
	scripts/check_wheel.sh

bench: setup ## time a step beside 0.1.0 and the published recipe; ARGS=all for every case
	$(BIN)/python scripts/bench.py $(ARGS)

bench-quality: setup ## score three seeds on DATA=source; ARGS=--help lists the options
	$(BIN)/python scripts/bench_quality.py $${DATA:+"$$DATA"} $(ARGS)

reproduce: setup ## the paper's table at a small size; FULL=1 for its own, with DATA=celeba
	$(BIN)/python scripts/reproduce.py $(if $(filter-out 0,$(FULL)),--full) \
		$${DATA:+--celeba "$$DATA"} $(ARGS)

pins: $(UV) ## move constraints.txt to the latest releases
	$(UV) pip compile --quiet --upgrade --universal --no-header --no-annotate --all-extras \
		--group dev pyproject.toml --output-file constraints.txt

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv

# Clearing .venv removes the other builds' stamps, so a change of build installs again.
.venv/installed-$(JAX_BUILD): pyproject.toml constraints.txt .python-version | $(UV)
	$(UV) venv --quiet --clear .venv
	$(UV) pip install --quiet --python .venv --compile-bytecode --constraints constraints.txt \
		--requirements pyproject.toml $(addprefix --extra ,$(filter-out cpu,$(JAX_BUILD))) \
		--group dev --editable .
	touch $@
