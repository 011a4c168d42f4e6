PROFILE ?= book
PYTHON ?= python3
BIN := .venv/bin
RUN := runs/$(PROFILE)
SITE ?= .
OUT ?= runs/gpu-check
EXECUTE := $(BIN)/dynattn run --profile $(PROFILE) --out $(RUN) $(if $(JOBS),--jobs $(JOBS))
CHAPTERS := $(sort $(wildcard notebooks/[0-9]*.ipynb))
LIVE := $(firstword $(CHAPTERS))
INSTALL := $(if $(UV),$(BIN)/uv pip install --python $(BIN)/python,$(BIN)/pip install $(PIP_OPTIONS)) --quiet
# Ranges of chapters that `make --jobs` can run side by side. The first makes records that the others reuse.
SMOKE_PARTS := $(addprefix smoke-,1-9 18-99 10-13 14-17)

.PHONY: setup book live-chapters recorded-chapters site browser-tests test lint unit-tests newest-transformers
.PHONY: emulated-gpu gpu-check style types smoke smoke-site empty-smoke $(SMOKE_PARTS)
.PHONY: playground playground-examples

setup: .venv/.ready

.venv/.ready: requirements.txt pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(if $(UV),$(BIN)/pip install --quiet --constraint requirements.txt uv)
	$(INSTALL) -r requirements.txt
	$(INSTALL) --no-deps --editable .
	touch $@

# With the published records, only the first chapter has much work to do, so the rest run beside it.
book: setup
ifeq ($(PROFILE),book)
	OMP_NUM_THREADS=1 $(MAKE) --jobs=2 live-chapters recorded-chapters playground
else
	$(EXECUTE)
endif
	$(MAKE) site

live-chapters:
	$(EXECUTE) $(LIVE)

recorded-chapters:
	$(EXECUTE) --one-kernel $(filter-out $(LIVE),$(CHAPTERS))

# The model and the runtime for the browser, in build/playground. They are made again only if their sources change.
playground: setup
	PYTHONPATH=book $(BIN)/python -m sitetools.playground.files

playground-examples: playground
	PYTHONPATH=book $(BIN)/python -m sitetools.playground.examples

# The site is built from a copy, so the committed chapters stay as they are.
site: export DYNATTN_PLAYGROUND := $(CURDIR)/build/playground
site: setup playground
	PYTHONPATH=book $(BIN)/python -m sitetools.assemble $(RUN)
	rm -rf $(SITE)/_build
	$(BIN)/jupyter-book build $(RUN)/site --path-output $(SITE) --warningiserror --quiet

browser-tests: setup
	DYNATTN_SITE=$(SITE)/_build/html $(BIN)/pytest --quiet -m browser tests/site

# The site must wait for every chapter, so two checks are held back to run beside it.
test: style
	$(MAKE) unit-tests $(SMOKE_PARTS) playground emulated-gpu
	$(MAKE) smoke-site newest-transformers types

lint: style types

style: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache

types: setup
	$(BIN)/mypy

unit-tests: setup
	$(BIN)/pytest --quiet

# The emulator cannot be switched off again, so its tests have a process of their own.
emulated-gpu: setup
	$(BIN)/pytest --quiet --emulate-gpu -m gpu

# For a machine with a GPU and perhaps no network. It installs nothing, so $(PYTHON) needs torch, transformers, pytest
# and hypothesis. The tables are written even if a test fails. EMULATED=1 rehearses it, and its figures mean nothing.
gpu-check: export PYTHONPATH := $(CURDIR):$(PYTHONPATH)
gpu-check: export HF_HUB_OFFLINE := 1
gpu-check:
	mkdir -p $(OUT)
	status=0; \
	$(PYTHON) -m pytest --quiet $(if $(EMULATED),--emulate-gpu) --junitxml $(OUT)/tests.xml -k "gpu or cuda" \
		tests/core/test_devices.py tests/core/test_fused.py || status=1; \
	$(PYTHON) $(if $(EMULATED),tests/emulated_gpu.py) benchmarks/gpu_check.py $(OUT) $(if $(EMULATED),--tiny) || status=1; \
	exit $$status

# TextAttack holds .venv to transformers 4, so the newest release is laid over it in a folder of its own.
newest-transformers: setup
	$(INSTALL) $(if $(UV),,--no-warn-conflicts) --upgrade --target .venv/newest "transformers>=5,<6"
	PYTHONPATH=$(CURDIR)/.venv/newest $(BIN)/python -c "import transformers as t; print(t.__version__); assert t.__version__[0] == '5'"
	PYTHONPATH=$(CURDIR)/.venv/newest $(BIN)/pytest --quiet tests/core tests/lab/serving tests/lab/auditing/test_without_textattack.py

smoke: $(SMOKE_PARTS)
	$(MAKE) smoke-site

smoke-site:
	$(MAKE) site RUN=runs/smoke SITE=runs/smoke
	$(MAKE) browser-tests SITE=runs/smoke

empty-smoke:
	rm -rf runs/smoke

# At this size, starting a worker or a kernel costs as much as the work.
$(SMOKE_PARTS): smoke-%: setup empty-smoke
	DYNATTN_CACHE_DIR=$(CURDIR)/runs/smoke/cache $(BIN)/dynattn run --profile smoke --out runs/smoke --jobs 1 --one-kernel \
		$(wordlist $(firstword $(subst -, ,$*)),$(lastword $(subst -, ,$*)),$(CHAPTERS))
