PYTHON ?= python3
BIN := .venv/bin
DEMO := examples/embedding_grad.hlo

.PHONY: demo test

demo: .venv/installed
	$(BIN)/inbounds maps $(DEMO)
	$(BIN)/inbounds prove $(DEMO)
	$(BIN)/inbounds emit $(DEMO)
	$(BIN)/inbounds run $(DEMO) --checked --check

test: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n auto --dist worksteal

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

# The tests use one release of PyTorch, and the Triton that its CUDA build installs.
.venv/installed-for-tests: .venv/installed
	$(BIN)/pip install -q torch==2.13.0 triton==3.7.1
	$(BIN)/pip install -q -e '.[dev,jax,triton,cuda,headers]'
	touch $@
