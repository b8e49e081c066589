PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt --editable
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
CREATE := "$(CONDA)" create --yes --quiet --override-channels --channel conda-forge --prefix
WEED := .tools/seaweedfs/bin/weed
PYTEST := env -u PYTHONDONTWRITEBYTECODE $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: demo test test-all test-gpu test-lowest lint docs bench peers s3-server cluster-tools azure-server

demo: .venv/.package
	$(BIN)/python -m examples.demo

test: .venv/.development s3-server cluster-tools
	$(PYTEST) -m "not slow"

test-all: .venv/.development s3-server cluster-tools azure-server
	$(PYTEST)

# On a machine whose torch is set up already, run these two commands with its own Python.
test-gpu: .venv/.development
	$(BIN)/python -m pytest --gpu
	$(BIN)/python -m benchmarks.gpu

# The quick tests under the lowest versions that pyproject.toml allows. They take 6 GB, and those need Python 3.10.
test-lowest: s3-server
	python3.10 -m venv .tools/lowest
	.tools/lowest/bin/python -m pip install --constraint constraints-lowest.txt --editable ".[test,torchaudio]"
	$(subst $(BIN),.tools/lowest/bin,$(PYTEST)) -m "not slow" --ignore tests/cluster

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.development
	$(BIN)/python -m tools.docs.reference
	$(BIN)/mkdocs build

bench: .venv/.development s3-server
	$(BIN)/python -m benchmarks.compare
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.packing
	$(BIN)/python -m benchmarks.streaming
	$(BIN)/python -m benchmarks.hub
	$(BIN)/python -m benchmarks.convert
	$(BIN)/python -m benchmarks.models
	$(BIN)/python -m benchmarks.speakers
	$(BIN)/python -m benchmarks.mix
	$(BIN)/python -m benchmarks.sources
	$(BIN)/python -m benchmarks.measures
	$(BIN)/python -m benchmarks.cleaning
	$(BIN)/python -m benchmarks.browse

# The comparison's other peers, for `make bench`. They take 3 GB.
peers:
	$(PYTHON) -m venv .tools/peers
	.tools/peers/bin/python -m pip install --constraint constraints.txt --requirement benchmarks/peers.txt
	.tools/peers/bin/python -m pip install --no-deps --requirement benchmarks/peers-bare.txt

# Without the server the S3 tests skip, or fail where CI is set. From 4.12 to 4.20 it can spin on a whole core.
s3-server:
	@test -x $(WEED) || command -v weed > /dev/null \
		|| { test -n "$(CONDA)" && $(CREATE) "$(CURDIR)/.tools/seaweedfs" "seaweedfs<4.12|>=4.21"; } \
		|| echo "SeaweedFS could not be installed; that takes micromamba, mamba or conda."

# Likewise for the tests of k8s/ and tools/slurm/.
cluster-tools:
	@test -x .tools/cluster/bin/kube-apiserver \
		|| { test -n "$(CONDA)" \
			&& $(CREATE) "$(CURDIR)/.tools/cluster" etcd kubernetes-server kubernetes-client shellcheck; } \
		|| echo "etcd, Kubernetes and shellcheck could not be installed; that takes micromamba, mamba or conda."

# Likewise for those of Azure, which are all slow ones.
azure-server:
	@test -x .tools/azurite/node_modules/.bin/azurite-blob || command -v azurite-blob > /dev/null \
		|| { mkdir -p .tools/azurite && cd .tools/azurite && echo '{}' > package.json && npm install azurite@3.35.0; } \
		|| echo "Azurite could not be installed; that takes npm."

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.package: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[librosa,plot]"
	touch $@

.venv/.development: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[dev]"
	touch $@ .venv/.package
