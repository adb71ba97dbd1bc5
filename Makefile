PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
BUILT = dra_driver/sandbox/built
LIMITER = dra_driver/gpu/limiter/built
KIT_PYTHON ?= 3.12
CHART = charts/gpu-dra-driver
# For `make release`: where the files go, the image's repository if not the chart's own, and the tag to check.
DIST ?= dist
IMAGE ?=
TAG ?= $(shell git describe --tags --exact-match --match 'v*' 2>/dev/null)
PIP = $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# uv is several times quicker, but only pip knows an index that is set in pip.conf.
install = $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt --editable '$(1)' \
	--reinstall-package gpu-dra-driver || $(PIP) --editable '$(1)'
# The tests start Python thousands of times, and each start would compile what it imports.
unexport PYTHONDONTWRITEBYTECODE
# Byte-compiles only what is used. Most of the kubernetes client is not.
COMPILE = $(BIN)/python -c 'import dra_driver.cli.main, dra_driver.controller.manager, dra_driver.node.plugin, dra_driver.sandbox.cluster'
PIN = $(BIN)/uv pip compile --quiet --constraint constraints.txt --generate-hashes --no-annotate --no-header \
	--python-version 3.11 --python-platform linux
# More workers than cores, since the tests spend much of their time waiting. tests/conftest.py makes the groups.
WORKERS ?= 4
PARALLEL_PYTEST = $(BIN)/pytest -n $(WORKERS) --dist loadgroup
# The suites that `make test` leaves out. Faults come last, since their many short tests even out the workers' ends.
SUITES = $(addprefix tests/,cluster chart upgrade views translation fleet packing teams maintenance billing benchmarks release kit faults)
GUEST_PYTEST = $(BIN)/pytest --exitfirst --verbose --durations=0 --durations-min=5

# The Python in which nvidia-nvml-dev, and so nvml.h, is installed.
HEADER_PYTHON ?= $(BIN)/python
NVML_INCLUDE = $(shell '$(HEADER_PYTHON)' -c 'import nvidia.cu13 as p; print(list(p.__path__)[0] + "/include")')

.PHONY: all demo release test-release gpu-kit test-kit readme-picture test test-suites test-cluster test-upgrade test-bursts test-faults test-views test-translation test-fleet test-packing test-teams test-maintenance test-billing test-node test-node-upgrade test-node-manifests test-node-platform test-image bench bench-burst bench-growth bench-briefly bench-admission bench-convert bench-packing bench-teams bench-limiter bench-views soak lint nvidia-tools generate pins assets clean

## Set up .venv with dra-driver in it.
all: $(VENV)/.installed

## Run examples/ in a sandbox.
demo: $(VENV)/.installed
	@PATH='$(abspath $(BIN))':"$$PATH" scripts/demo.sh

## After a change to what the demo ends on.
readme-picture: $(VENV)/.installed
	@PATH='$(abspath $(BIN))':"$$PATH" scripts/readme-picture.sh

## The wheels, the source archive, the chart, the plain manifest, the SBOM and their checksums.
release: $(VENV)/.installed-dev
	$(BIN)/python -m scripts.release '$(DIST)' --image='$(IMAGE)' --tag='$(TAG)'

## One archive that runs the self-test and tests/hardware on a GPU machine with no network.
gpu-kit: $(BIN)/uv
	$(BIN)/python scripts/gpu-kit/build.py dist/gpu-kit.pyz $(KIT_PYTHON)

## The linters, and every test that has no target of its own below.
test: lint
	$(PARALLEL_PYTEST) $(addprefix --ignore ,$(SUITES)) $(PYTEST_ARGS)

## All that the targets from test-cluster to test-kit run, and bench-briefly, in one run.
test-suites: $(VENV)/.installed-dev
	scripts/fetch-prometheus.sh
	$(PARALLEL_PYTEST) --durations=20 $(SUITES) $(PYTEST_ARGS)

## Sandboxes with the real scheduler, and the chart under helm.
test-cluster: $(VENV)/.installed-dev
	$(PARALLEL_PYTEST) tests/cluster tests/chart --ignore tests/cluster/test_bursts.py $(PYTEST_ARGS)

## An upgrade in place from the first release, and all that its users were offered. Needs the git history.
test-upgrade: $(VENV)/.installed-dev
	$(PARALLEL_PYTEST) tests/upgrade $(PYTEST_ARGS)

## Seeded bursts of pods through the real scheduler, under each set of gates.
test-bursts: $(VENV)/.installed-dev
	$(PARALLEL_PYTEST) tests/cluster/test_bursts.py $(PYTEST_ARGS)

## Kills, errors, reboots and sick GPUs. RUNS and SEED give the state machine more and other histories.
test-faults: $(VENV)/.installed-dev
	$(PARALLEL_PYTEST) tests/faults $(PYTEST_ARGS)

## `kubectl gpu`, the objects and the metrics, on sandboxes with the real scheduler and promtool.
test-views: $(VENV)/.installed-dev
	scripts/fetch-prometheus.sh
	$(PARALLEL_PYTEST) tests/views $(PYTEST_ARGS)

## Pods in each dialect, through the webhook and through `convert`, on sandboxes with and without the gates.
test-translation: $(VENV)/.installed-dev
	$(PARALLEL_PYTEST) tests/translation $(PYTEST_ARGS)

## Handovers, driver upgrades, topology, and the metrics and manifests that other tools build on.
test-fleet: $(VENV)/.installed-dev
	scripts/fetch-prometheus.sh
	$(PARALLEL_PYTEST) tests/fleet $(PYTEST_ARGS)

## Steering, `defrag` and `rightsize`, on sandboxes with the real scheduler.
test-packing: $(VENV)/.installed-dev
	$(PARALLEL_PYTEST) tests/packing $(PYTEST_ARGS)

## Quota, borrowing, preemption and pod groups, on sandboxes with the real scheduler.
test-teams: $(VENV)/.installed-dev
	$(PARALLEL_PYTEST) tests/teams $(PYTEST_ARGS)

## Cordons, drains, remediation, pool updates, rebalancing and the bundle, on sandboxes with the real scheduler.
test-maintenance: $(VENV)/.installed-dev
	$(PARALLEL_PYTEST) tests/maintenance $(PYTEST_ARGS)

## The files of `make release`, each installed as a user would.
test-release: $(VENV)/.installed-dev
	$(BIN)/pytest tests/release $(PYTEST_ARGS)

## A replayed month, and bills and budgets on a sandbox with the real scheduler.
test-billing: $(VENV)/.installed-dev
	$(PARALLEL_PYTEST) tests/billing $(PYTEST_ARGS)

## The kit, built and run from its archive against the simulator.
test-kit: $(VENV)/.installed-dev
	$(BIN)/pytest tests/kit $(PYTEST_ARGS)

## The chart and the image on a real kubelet and containerd, in a virtual machine. Needs root on Debian.
test-node: $(VENV)/.installed-dev nvidia-tools
	$(GUEST_PYTEST) tests/guest/test_real_node.py tests/guest/test_taking_turns.py $(PYTEST_ARGS)

## From the first release's chart on that node: an upgrade, `helm test`, a rollback and an uninstall. Needs the git history.
test-node-upgrade: $(VENV)/.installed-dev nvidia-tools
	$(GUEST_PYTEST) tests/guest/test_upgrade.py $(PYTEST_ARGS)

## examples/ and NVIDIA's quickstart on that node, with the chart's defaults.
test-node-manifests: $(VENV)/.installed-dev nvidia-tools
	$(GUEST_PYTEST) tests/guest/test_shipped_manifests.py $(PYTEST_ARGS)

## NVIDIA's hooks and an enforcing SELinux on that node. They need nvidia-cdi-hook and secilc on PATH, and skip without.
test-node-platform: $(VENV)/.installed-dev nvidia-tools
	$(GUEST_PYTEST) tests/guest/test_toolkit_hooks.py tests/guest/test_selinux_enforcing.py $(PYTEST_ARGS)

## The Dockerfile, built by buildah in the virtual machine. That image then runs the tests of the node and of examples/.
test-image: $(VENV)/.installed-dev nvidia-tools
	$(GUEST_PYTEST) --dockerfile tests/guest/test_built_image.py tests/guest/test_real_node.py -k 'not test_waits_for' $(PYTEST_ARGS)
	$(GUEST_PYTEST) --dockerfile tests/guest/test_shipped_manifests.py -k examples $(PYTEST_ARGS)

## What the plugin costs a pod and a node, beside the floor. For a machine that is otherwise idle.
bench: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.plugin $(BENCH_ARGS)

## From creating 200 pods until their claims are prepared. For a machine that is otherwise idle.
bench-burst: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.burst $(BENCH_ARGS)

## The controller and the scheduler in large clusters. For a machine that is otherwise idle.
bench-growth: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.controller_growth
	$(BIN)/python -m benchmarks.gates
	$(BIN)/python -m benchmarks.slice_layouts

## Each benchmark for a moment, to keep it working. The times mean nothing.
bench-briefly: $(VENV)/.installed-dev
	$(PARALLEL_PYTEST) tests/benchmarks $(PYTEST_ARGS)

## What the limiter costs, and how well it keeps shares, on the simulated GPU. For a machine that is otherwise idle.
bench-limiter: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.limiter

## `kubectl gpu top node` on 1,000 nodes and 10,000 claims. For a machine that is otherwise idle.
bench-views: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.top_node $(BENCH_ARGS)

## How long the webhook takes to translate a pod, in a cluster of 1,000 nodes. For a machine that is otherwise idle.
bench-admission: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.admission $(BENCH_ARGS)

## How the time of `convert` grows with its input. For a machine that is otherwise idle.
bench-convert: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.convert $(BENCH_ARGS)

## MIG placement under churn. With a trace in NODES and PODS, also that beside FGD, and through the real scheduler.
bench-packing: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.mig_churn
	$(if $(and $(NODES),$(PODS)),$(BIN)/python -m benchmarks.packing --nodes '$(NODES)' --pods '$(PODS)')
	$(if $(and $(NODES),$(PODS)),$(BIN)/python -m benchmarks.steering --nodes '$(NODES)' --pods '$(PODS)' $(BENCH_ARGS))

## The time until an urgent pod starts, and what borrowing gains on the trace in PODS.
bench-teams: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.preemption
	$(if $(PODS),$(BIN)/python -m benchmarks.borrowing --pods '$(PODS)' $(BENCH_ARGS))

## 10,000 claims through a sandbox under faults, watched for double bookings, leaks and growth.
soak: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks.soak $(SOAK_ARGS)

lint: $(VENV)/.installed-dev
	$(MAKE) --silent --always-make assets WERROR=-Werror
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

## Fetch NVIDIA's own nvidia-smi and MPS daemon, by which the tests judge the simulator and the driver.
nvidia-tools:
	scripts/fetch-nvidia-tools.sh

## After a change to a .proto file or to the claim parameters.
generate: $(VENV)/.installed-dev
	$(BIN)/python scripts/generate.py .

## After a change to constraints.txt: the image's pins. The image lacks what only the sandbox imports.
pins: $(BIN)/uv
	$(PIN) pyproject.toml $(addprefix --no-emit-package ,psutil py-rattler) > image/requirements.txt
	$(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")' \
		| $(PIN) - > image/build-requirements.txt

# The package's files that are not Python. Building or installing the package runs this.
# What is up to date stays in place, since a sandbox may be reading it.
assets:
	$(MAKE) -C native/limiter OUT=../../$(LIMITER)
	$(MAKE) -C native/simulator OUT=../../$(BUILT) NVML_INCLUDE='$(NVML_INCLUDE)'
	diff -r $(CHART)/files $(BUILT)/manifests >/dev/null 2>&1 \
		|| (rm -rf $(BUILT)/manifests && cp -R $(CHART)/files $(BUILT)/manifests)

clean:
	rm -rf $(VENV) $(BUILT) $(LIMITER) dist .mypy_cache .ruff_cache .pytest_cache .import_linter_cache .hypothesis

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)
	@$(PIP) uv

$(VENV)/.installed: pyproject.toml constraints.txt $(shell find native $(CHART)/files -type f) | $(BIN)/uv
	@echo 'Installing into $(VENV)'
	@$(call install,.)
	@$(COMPILE)
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/uv
	@echo 'Installing into $(VENV), with the development tools'
	@$(call install,.[dev])
	@$(COMPILE)
	@touch $@ $(VENV)/.installed
