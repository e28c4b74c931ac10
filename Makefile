PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# On Linux, PyPI's PyTorch brings gigabytes of CUDA. Take a wheel that pip has on disk, or else the CPU build.
# For a GPU: make demo TORCH_INDEX=
TORCH := torch==2.13.0
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu

# `make test` has to stay under 15 minutes on two cores.
SELECT = -m "not slow"

.PHONY: demo test test-all lint pytest test-lowest benchmarks quick-benchmarks

demo: $(VENV)/.installed
	$(BIN)/whyrl train ppo cartpole

test: $(VENV)/.installed-dev $(VENV)/.pysc2
	$(MAKE) -j2 lint pytest

test-all:
	$(MAKE) test SELECT=

lint:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest:
	$(BIN)/pytest -q -n auto --dist worksteal $(SELECT)

test-lowest:
	.ci/lowest

quick-benchmarks: $(VENV)/.installed-benchmarks
	$(BIN)/python benchmarks/acting_speed.py
	$(BIN)/python benchmarks/start_up.py
	$(BIN)/python benchmarks/ppo_throughput.py
	$(BIN)/python benchmarks/beside_jax.py
	$(BIN)/python benchmarks/time_to_score.py ppo-cartpole

benchmarks: $(VENV)/.installed-benchmarks
	for name in acting_speed start_up peak_memory ppo_throughput preset_scores time_to_score \
			search_speed self_play_overhead alphazero_small alphazero_boards muzero_presets muzero_configs \
			beside_jax causal_discovery causal_ppo explain_truth audit rps memory_task atari experiments busy_machine \
			intervals openspiel_games auto demonstrations cost_limit logs offline_plants studio \
			dice_games connect_four actors; do \
		$(BIN)/python benchmarks/$$name.py || exit; \
	done

$(VENV)/.torch:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --no-index --no-deps $(TORCH) 2>/dev/null \
		|| $(BIN)/pip install -q --no-deps $(if $(TORCH_INDEX),--index-url $(TORCH_INDEX)) $(TORCH)
	touch $@

# Alone, because the pygame that it asks for would overwrite pygame-ce. The dev extra has the rest it needs.
$(VENV)/.pysc2: $(VENV)/.installed-dev
	$(BIN)/pip install -q --no-deps pysc2==4.0.0
	touch $@

$(VENV)/.installed: pyproject.toml $(VENV)/.torch
	$(BIN)/pip install -q -e ".[studio]"
	touch $@

$(VENV)/.installed-%: pyproject.toml $(VENV)/.torch
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
