# `make help` lists the targets. Variables: PRESET, DATA, DEVICES, NODES, CLUSTER, ARGS="key=value ...", VENV, PORT, TORCH.
.DEFAULT_GOAL := help
.PHONY: help install gensim train-gan train-bilstm train-word2vec train-sequences pipeline ui test test-all test-pretend-gpu test-lowest lint bench bench-gpu bench-gan bench-bilstm bench-word2vec lock

PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
VENV ?= .venv
PORT ?= 5000
BIN = "$(VENV)/bin"

# Some sites export DATA or CLUSTER for ends of their own, so only the command line sets these.
$(foreach name,PRESET DATA DEVICES NODES CLUSTER ARGS TORCH,$(if $(filter environment,$(origin $(name))),\
	$(warning Ignoring $(name) from the environment; to use it, write it after `make`)$(eval $(name) :=)))

# The path reaches the shell as a variable, so that no character in it is ever read as code.
export TERCET_DATA := $(value DATA)
unexport DATA

help: ## List these targets
	@sed -n 's/^\([a-z0-9-]*\):.*## \(.*\)/\1|\2/p' $(MAKEFILE_LIST) | awk -F'|' '{printf "  %-17s %s\n", $$1, $$2}'
	@echo 'Training takes PRESET= DATA= DEVICES= NODES= CLUSTER= ARGS="key=value ...". VENV= uses your own environment.'

# The stamp names this checkout and its requirements, so that a change to either installs again.
install: ## Install the pinned packages, as the other targets do themselves; TORCH=cu126 picks PyTorch's build
	@stamp="$$(pwd; cat pyproject.toml requirements.lock | cksum)"; \
	if [ "$$(cat "$(VENV)/.tercet" 2>/dev/null)" != "$$stamp" ]; then \
		echo "Installing into $(VENV)" >&2; \
		if [ ! -x $(BIN)/python ]; then \
			$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "Tercet needs Python 3.14 or later: set PYTHON=")' && \
			$(PYTHON) -m venv "$(VENV)" || exit 2; \
		fi; \
		$(BIN)/python -m pip install --quiet --constraint requirements.lock --editable '.[dev]' >&2 && \
		echo "$$stamp" > "$(VENV)/.tercet"; \
	fi
ifneq ($(TORCH),)
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/python -m uv pip install --python $(BIN)/python --torch-backend "$(TORCH)" --reinstall-package torch torch
endif

# gensim, the tests' reference, has no build for Python 3.14. Its source holds outdated C files, which Cython writes
# anew once they are gone, and lacks fastss.pyx, which word vectors don't use.
gensim: install
	@$(BIN)/python -m pip show --quiet gensim 2>/dev/null || { \
		echo "Building gensim, which takes a C++ compiler and some minutes" >&2; \
		source="$$(mktemp -d)" && \
		$(BIN)/python -m pip download --quiet --no-deps --no-binary gensim --dest "$$source" gensim==4.4.0 && \
		tar -xzf "$$source"/gensim-*.tar.gz -C "$$source" --strip-components 1 --exclude '*.c' --exclude '*.cpp' && \
		echo 'FastSS = editdist = None' > "$$source/gensim/similarities/fastss.pyx" && \
		$(BIN)/python -m pip install --quiet --constraint requirements.lock "$$source" && \
		rm -r "$$source"; }

# $(1) is the command, $(2) its embedded preset, and $(3) its preset for the user's data.
tercet = exec $(BIN)/python -m pipelines $(1) "$(or $(PRESET),$(if $(TERCET_DATA),$(3),$(2)))" \
	$(if $(CLUSTER),"$(if $(wildcard conf/cluster/$(CLUSTER).yaml),cluster/)$(CLUSTER)") $(if $(TERCET_DATA),"data.train=$$TERCET_DATA") \
	$(if $(DEVICES),"trainer.devices=$(DEVICES)") $(if $(NODES),"trainer.num_nodes=$(NODES)") $(ARGS)

train-gan: install ## Train a GAN: on embedded digits, or on the images in DATA
	@$(call tercet,train,gan/quick,gan/auto)

train-bilstm: install ## Train a BiLSTM with attention: on embedded docstrings, or on the labelled text in DATA
	@$(call tercet,train,bilstm/quick,bilstm/classify)

train-word2vec: install ## Train word vectors: on embedded docstrings, or on the text in DATA
	@$(call tercet,train,word2vec/quick,word2vec/skipgram)

train-sequences: install ## Train an LSTM on sequences: on embedded digits, or on the table in DATA
	@$(call tercet,train,sequences/quick,sequences/whole)

pipeline: install ## Run word2vec into a BiLSTM, beside one without vectors, or the pipeline in PRESET
	@$(call tercet,run,pipelines/quick,pipelines/quick)

ui: install ## Serve the MLflow UI on loopback
	@exec $(BIN)/python -m pipelines ui --port $(PORT)

test: gensim ## Run the tests; those for a GPU run where there is one
	$(BIN)/python -m pytest -n 2 -m 'not slow' $(ARGS)

test-all: test-pretend-gpu test-lowest ## Run those two and the slow tests too; the SLURM ones need root and Debian's slurm-wlm
	$(BIN)/python -m pytest -n 2 $(ARGS)

# The pretend GPU needs PyTorch's CUDA build. Beside a build without CUDA, it gets a folder of its own (4.5 GB).
test-pretend-gpu: gensim ## Run the GPU's tests on two pretend GPUs
	@version="$$(sed -n 's/^torch==//p' requirements.lock)"; \
	if [ ! -d "$(VENV)/cuda/torch-$$version.dist-info" ] && $(BIN)/python -c 'import torch; exit(bool(torch.version.cuda))'; then \
		$(BIN)/python -m pip install --quiet --constraint requirements.lock --upgrade --target "$(VENV)/cuda" "torch===$$version"; \
	fi
	PRETEND_GPU='{"count": 2}' PYTHONPATH="$$PWD/tests/pretend_gpu/site:$$(cd "$(VENV)" && pwd)/cuda" \
		$(BIN)/python -m pytest -n 2 -m gpu

# Every other library's range starts at its pinned release. This PyTorch gets a folder of its own (4.5 GB).
LOWEST_TESTS ?= $(addprefix tests/lit_modules/test_,$(addsuffix .py,bilstm_module gan_module stock_trainer word2vec_module))
test-lowest: gensim ## Run the models' tests with the oldest PyTorch that pyproject.toml allows
	@version="$$(sed -n 's/.*"torch>=\([0-9.]*\)".*/\1/p' pyproject.toml).0"; \
	[ -d "$(VENV)/lowest/torch-$$version.dist-info" ] || \
		$(BIN)/python -m pip install --quiet --no-compile --upgrade --target "$(VENV)/lowest" "torch==$$version"
	PYTHONPATH="$$(cd "$(VENV)" && pwd)/lowest" $(BIN)/python -m pytest -n 2 -m 'not slow' $(LOWEST_TESTS)

lint: install ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: bench-gan bench-bilstm bench-word2vec ## Time Tercet beside its peers

bench-gpu: install ## Every GPU figure, in under 9 minutes, saved in gpu-figures.md as they come
	$(BIN)/python -m benchmarks.gpu $(if $(TERCET_DATA),--data "$$TERCET_DATA") $(ARGS)

bench-gan: install ## Only the GAN, on the images in DATA or on random ones
	$(BIN)/python -m benchmarks.gan $(if $(TERCET_DATA),--data "$$TERCET_DATA") $(ARGS)

bench-bilstm: install ## Only the BiLSTM, on generated sentences
	$(BIN)/python -m benchmarks.bilstm $(ARGS)

bench-word2vec: gensim ## Only word2vec, on the folder in CORPUS or embedded text, scored on WORD_TESTS
	$(BIN)/python -m benchmarks.word2vec --corpus "$$CORPUS" --word-tests "$$WORD_TESTS" $(ARGS)

lock: ## Pin the versions that the environment has now
	$(BIN)/python -m pip freeze --exclude-editable --exclude gensim --exclude triton --exclude uv | \
		sed -E '/^(cuda-|nvidia-(cu|nccl|nv))/d; s/\+.*//' > requirements.lock
