PYTHON ?= python3
REFERENCE_PYTHON ?= python3.10
# An index to take Torch from, such as PyTorch's own for its small CPU build.
TORCH_INDEX ?=
DEVICE ?= cuda

BIN := .venv/bin
INSTALLED := .venv/installed
REFERENCE := .venv-reference/installed
PEERS := .venv-crax/installed .venv-omnisafe/installed
ENGINES := lite mjx
HAS_GPU = $(shell nvidia-smi --list-gpus >/dev/null 2>&1 && echo yes)
DEMO_RUN := runs/demo-$(shell date +%Y%m%d-%H%M%S)
# What a machine with Torch, JAX and the usual scientific packages still lacks.
WHEELS := mujoco-mjx mujoco-core trimesh gymnasium farama-notifications tyro docstring-parser \
	typeguard tomli-w flatbuffers

.PHONY: install demo lint test test-all bench peers reference parity wheels gpu-check

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt $(if $(TORCH_INDEX),--index-url '$(TORCH_INDEX)') torch
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]' $(if $(HAS_GPU),-e '.[cuda]')
	touch $@

demo: $(INSTALLED)
	$(BIN)/fastc3po train PointButton2 --cost-limit 25 --out $(DEMO_RUN)
	$(BIN)/fastc3po front $(DEMO_RUN) --out $(DEMO_RUN)/front.png
	$(BIN)/fastc3po export $(DEMO_RUN) --out $(DEMO_RUN)/policy.onnx

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadgroup -m 'not slow'

test-all: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadgroup

bench: ON = --device $(if $(HAS_GPU),cuda,cpu)
bench: $(INSTALLED) $(REFERENCE) $(PEERS)
	$(BIN)/python -m bench.kernels
	for engine in $(ENGINES); do for part in simulator training; do \
		$(BIN)/python -m bench.$$part --engine $$engine $(ON) || exit; done; done
	$(BIN)/python -m bench.tensors $(ON)
	$(BIN)/python -m bench.locomotion
	$(BIN)/python -m bench.examples
	$(BIN)/python -m bench.peers
	.venv-omnisafe/bin/python -m bench.peers.omnisafe_ppo_lag

peers: $(PEERS)

.venv-crax/installed:
	$(PYTHON) -m venv .venv-crax
	.venv-crax/bin/pip install -q crax-bench==0.1.0
	touch $@

# OmniSafe's own pins, and Safety-Gymnasium's, fit no Python that we support.
.venv-omnisafe/installed:
	$(PYTHON) -m venv .venv-omnisafe
	.venv-omnisafe/bin/pip install -q -c constraints.txt $(if $(TORCH_INDEX),--index-url '$(TORCH_INDEX)') torch
	.venv-omnisafe/bin/pip install -q -c constraints.txt -e '.[tensorboard]' gdown moviepy pyyaml seaborn typer wandb
	.venv-omnisafe/bin/pip install -q --no-deps omnisafe==0.5.0
	touch $@

reference: $(REFERENCE)

$(REFERENCE): export PYENV_VERSION = 3.10
$(REFERENCE):
	@$(REFERENCE_PYTHON) -c '' || { \
		echo 'Safety-Gymnasium needs Python 3.10: make reference REFERENCE_PYTHON=/path/to/it'; \
		exit 2; }
	$(REFERENCE_PYTHON) -m venv .venv-reference
	.venv-reference/bin/pip install -q safety-gymnasium==1.0.0
	touch $@

# Every part runs, even after one that does not hold.
parity: $(INSTALLED) $(REFERENCE)
	@$(BIN)/python -m bench.parity.layouts; status=$$?; \
	$(BIN)/python -m bench.parity.wedge || status=1; \
	$(BIN)/python -m bench.parity.engines || status=1; \
	for engine in mujoco mjx; do \
		$(BIN)/python -m bench.parity.locomotion --engine $$engine || status=1; done; \
	for engine in $(ENGINES); do for part in '' .soak .policies; do \
		$(BIN)/python -m bench.parity$$part --engine $$engine || status=1; done; done; exit $$status

# Run where there is a network, for `make gpu-check` on a Linux x86-64 machine that has none.
wheels:
	rm -rf wheels
	$(PYTHON) -m pip download -q --no-deps --only-binary=:all: -c constraints.txt -d wheels \
		--python-version 3.12 --platform manylinux_2_28_x86_64 --platform manylinux_2_27_x86_64 \
		$(WHEELS)

gpu-check: CHECK = $(if $(wildcard $(INSTALLED)),$(BIN)/python,$(PYTHON))
gpu-check: export PYTHONPATH := $(CURDIR):$(CURDIR)/envs:$(CURDIR)/kernels:$(CURDIR)/build/site:$(PYTHONPATH)
gpu-check:
	$(if $(wildcard wheels/*.whl),$(CHECK) -m pip install -q --no-index --no-deps --upgrade \
		--target build/site wheels/*.whl)
	$(CHECK) -m bench.gpu_check --device $(DEVICE) $(if $(ONLY),--only $(ONLY)) \
		$(if $(MINUTES),--minutes $(MINUTES)) $(if $(OUT),--out '$(OUT)')
