# Each target sets up what it needs. Only Python 3.15 or later and make must be there.
PYTHON ?= python3
CORPUS ?= examples/corpus.txt
BIN := .venv/bin
PEERS := .venv-peers/bin

.PHONY: demo install test lint parity slow bench docs demo-model clean

demo: install
	$(BIN)/gpt train examples/corpus.txt --time 15
	$(BIN)/gpt generate "sono andato a" -n 40
	$(BIN)/gpt attend "sono andato a pesca"

install: .venv/installed

test: lint
	$(BIN)/pytest -q -n auto --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Against transformers, PyTorch and llama.cpp. Downloads 2.5 GB of models the first time.
parity: .venv-peers/installed
	$(PEERS)/pytest -q tests/parity

# Real corpora (from $GPT_DATA), a hundred crashes, the docs' commands, a browser, and the installed wheel.
slow: .venv/installed-dev
	$(BIN)/pytest -q tests/slow

# The part `tune` needs policies.jsonl and policies-test.jsonl in the folder of CORPUS.
# MANY lines go through each pretrained model. MANY=100000 takes hours on two cores.
MANY ?= 1000
bench: .venv-peers/installed
	for model in gpt2 smollm2 pythia-70m minilm; do $(PEERS)/gpt inspect -m $$model >/dev/null; done
	$(PEERS)/python benchmarks/run.py $(CORPUS) $(PARTS)
	$(if $(PARTS),,$(PEERS)/python benchmarks/cores.py $(CORPUS))
	$(if $(PARTS),,$(PEERS)/python benchmarks/wide.py $(CORPUS) --lines $(MANY))

docs: install
	$(BIN)/python docs/make_reference.py
	$(BIN)/python docs/make_tour.py
	$(BIN)/gpt inspect trace -m gpt2 "When Mary and John went to the store, John gave a drink to" \
		--layer 10 -o docs/images/trace.svg
	$(BIN)/gpt attend -m demo "il gatto mangia il topo" --layer 1 -o docs/images/attention.svg
	$(BIN)/gpt inspect lens -m demo "il gatto mangia il" -o docs/images/lens.svg
	$(BIN)/gpt embed -m demo --map re regina principe principessa uomo donna gatto cane felino \
		leone pizza pasta pane roma milano -o docs/images/map.svg

demo-model: install
	$(BIN)/gpt train -c examples/demo.yaml -o gptcli/demo --overwrite

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install -q -e '.[test,dev]'
	touch $@

.venv-peers/installed: pyproject.toml
	$(PYTHON) -m venv .venv-peers
	$(PEERS)/pip install -q -e '.[test,peers]'
	touch $@

clean:
	rm -rf .venv .venv-peers dist .*_cache .hypothesis
