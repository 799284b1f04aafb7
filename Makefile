PYTHON ?= python3
VENV ?= .venv
BENCHMARK ?= overhead
# The oldest torch for Python 3.11, the oldest that is recorded fully, and the newest.
TORCH_VERSIONS ?= 1.13.1 2.5.0 newest
# The other versions of Python whose stacks are tested. The collector knows 3.9 to 3.14.
PYTHON_VERSIONS ?= 3.9 3.14
# Slow variants of tests that also run in another variant. `make test-all` runs them too.
LEFT_OUT ?= @tests/slow-variants.txt
PIP = $(VENV)/bin/python -m pip install --quiet --disable-pip-version-check
SANITIZED = $(VENV)/bin/pytest tests/collector $(PYTEST_ARGS) \
	--sanitized=$(CURDIR)/build/sanitized/libvapro.so
TEST_NEEDS = $(addprefix $(VENV)/,installed test-tools torch) build/mpi/mpich build/mpi/openmpi \
	build/glibc/2.17 build/glibc/2.28 $(addprefix build/python/,$(PYTHON_VERSIONS))
SOURCES := pyproject.toml CMakeLists.txt \
	$(shell find vapro analysis collectors -type f -not -name '*.pyc')

.PHONY: demo test-needs test test-all lint sanitized-build sanitize gpu-check torch-versions benchmark clean

# mpi4py needs an MPI. Where it finds none, the mpich wheel supplies one.
demo: $(VENV)/installed
	$(VENV)/bin/python -c 'import mpi4py; mpi4py.rc(initialize=False); import mpi4py.MPI' 2>/dev/null \
		&& command -v mpiexec >/dev/null || $(PIP) '.[demo,mpich]'
	$(VENV)/bin/vapro demo

test-needs: $(TEST_NEEDS)

test: $(TEST_NEEDS)
	$(VENV)/bin/pytest -m 'not alone' -n 3 --dist worksteal $(LEFT_OUT) $(PYTEST_ARGS)
	$(VENV)/bin/pytest -m alone $(LEFT_OUT) $(PYTEST_ARGS)

test-all:
	$(MAKE) test LEFT_OUT=

lint: $(VENV)/lint-tools
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	PYTHONPATH=analysis:collectors $(VENV)/bin/lint-imports --no-cache --no-logo
	cmake -S . -B build/strict -DVAPRO_WERROR=ON
	cmake --build build/strict --parallel 2

sanitized-build:
	cmake -S . -B build/sanitized -DVAPRO_SANITIZE=ON
	cmake --build build/sanitized --parallel 2
	cmake -S . -B build/thread-sanitized -DVAPRO_SANITIZE_THREADS=ON
	cmake --build build/thread-sanitized --parallel 2

sanitize: $(TEST_NEEDS) sanitized-build
	$(SANITIZED) -m 'not alone' -n 3
	$(SANITIZED) -m alone -k 'not loses_at_most_a_second or term'
	$(VENV)/bin/pytest tests/collector/test_stress.py -n 2 $(PYTEST_ARGS) \
		--sanitized=$(CURDIR)/build/thread-sanitized/libvapro.so

# On a machine with one or more NVIDIA cards.
gpu-check: $(VENV)/installed $(VENV)/test-tools $(VENV)/torch
	$(VENV)/bin/python -c 'import torch; assert torch.cuda.is_available(), "torch finds no GPU"'
	$(VENV)/bin/pytest tests/pytorch/test_gpu.py $(PYTEST_ARGS)

torch-versions: $(VENV)/installed $(VENV)/test-tools $(addprefix build/torch/,$(TORCH_VERSIONS))
	for version in $(TORCH_VERSIONS); do \
		PYTHONPATH=$(CURDIR)/build/torch/$$version \
		$(VENV)/bin/pytest tests/pytorch/test_torch_versions.py $(PYTEST_ARGS) || exit; \
	done

benchmark: $(VENV)/installed
	$(VENV)/bin/python benchmarks/$(BENCHMARK).py $(BENCHMARK_ARGS)

clean:
	rm -rf $(VENV) build

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: $(SOURCES) | $(VENV)/bin/python
	$(PIP) --config-settings=build-dir=build/wheel '.[demo]'
	touch $@

$(VENV)/%-tools: pyproject.toml | $(VENV)/bin/python
	$(PIP) --config-settings=build-dir=build/wheel '.[$*]'
	touch $@

$(VENV)/torch: | $(VENV)/bin/python
	$(PIP) torch==2.13.0 accelerate transformers
	touch $@

# Each is several GB, with its CUDA libraries.
build/torch/%: | $(VENV)/bin/python
	$(PIP) --target $@ $(if $(filter newest,$*),torch,torch==$*)

# Open MPI 5 and MPICH 5, apart from each other and from the system's. Tests skip without them.
build/mpi/%: | $(VENV)/bin/python
	-$(PIP) --prefix $@ --ignore-installed --no-warn-script-location '$*>=5,<6'

build/python/%:
	-micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge python=$*

# Old versions of the C library, under which the collector must work. Tests skip without them.
build/glibc/%:
	-micromamba create --quiet --yes --prefix $(CURDIR)/$@ --channel conda-forge \
		sysroot_linux-$(subst x86_64,64,$(shell uname -m))=$*
