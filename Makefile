# uv selects the interpreter from .python-version. If uv is not installed, pip installs it here.
UV := $(or $(shell command -v uv),.venv-uv/bin/uv)
BIN := .venv/bin
RELEASED_COMMIT := 90602f5
INSTALL := $(UV) pip install --quiet --compile-bytecode --python
# These variables pin OpenBLAS to older kernels, which would slow the peers.
BENCH := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m

.PHONY: demo test test-kafka-python test-upgrade portability chaos failover fuzz lint kafka stack dashboard bench bench-service survey soak accuracy kinds drift

demo: .venv/installed
	$(BIN)/stream-tsc demo

# The Kafka tests mostly wait and come first, so three processes suit even two cores.
test: lint
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 \
	  $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

# Tests the SIMD kernels compiled for AVX2 and for SSE2. NUMBA_CPU_FEATURES must be empty, or numba
# adds the host's features.
portability: .venv/installed-dev
	for cpu in haswell generic; do \
	  NUMBA_CPU_NAME=$$cpu NUMBA_CPU_FEATURES= $(BIN)/pytest --quiet \
	    tests/streaming/test_stream.py tests/models/rocket/test_minirocket.py \
	    tests/models/neural/causal tests/monitoring/device || exit; \
	done

test-kafka-python: .venv/installed-dev
	STREAM_TSC_CLIENT=kafka-python OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 \
	  $(BIN)/pytest --numprocesses 3 --dist loadfile tests/integration

chaos: .venv/installed-dev
	for client in confluent kafka-python; do \
	  STREAM_TSC_CLIENT=$$client CHAOS_KILLS=50 $(BIN)/pytest --capture=no --verbose \
	    tests/integration/test_chaos.py tests/integration/test_leaderless_partition.py || exit; \
	done

failover: .venv/installed-dev
	for client in confluent kafka-python; do \
	  STREAM_TSC_CLIENT=$$client $(BIN)/pytest --capture=no --verbose tests/integration/failover.py || exit; \
	done

test-upgrade: .venv/installed-dev .venv-released/installed
	$(BIN)/pytest --capture=no --verbose tests/integration/upgrade.py

fuzz: .venv/installed-dev
	$(BIN)/python -m tests.support.fuzz

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

kafka: .venv/installed
	$(BIN)/python -m deploy.kafka

stack: .venv/installed
	$(BIN)/python -m deploy.stack $(FLAGS)

dashboard: .venv/installed-dev
	$(BIN)/python -m deploy.grafana

bench: .venv/installed .venv-peers/installed
	$(BENCH) benchmarks.minirocket
	$(BENCH) benchmarks.rockets
	$(BENCH) benchmarks.tcn
	$(BENCH) benchmarks.formats
	OPENBLAS_NUM_THREADS=1 $(BENCH) benchmarks.interfaces
	$(BENCH) benchmarks.training $(DATA)

bench-service: .venv/installed-dev .venv-peers/installed
	$(BENCH) benchmarks.worker
	$(BENCH) benchmarks.latency
	$(BENCH) benchmarks.service scale

survey: .venv/installed-dev
	$(BENCH) benchmarks.survey $(FLAGS)

soak: .venv/installed-dev
	$(BENCH) benchmarks.service soak

accuracy: .venv/installed .venv-peers/installed
	$(BENCH) benchmarks.accuracy $(DATA)

kinds: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BENCH) benchmarks.kinds $(DATA)

drift: .venv/installed-dev
	$(BENCH) benchmarks.drift $(DATA)
	$(BENCH) benchmarks.events $(DATA)
	$(BENCH) benchmarks.monitoring

# Run from the root directory, where pyenv does not apply this project's .python-version.
.venv-uv/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.venv-uv"
	.venv-uv/bin/pip install --quiet uv

.venv/pyvenv.cfg .venv-peers/pyvenv.cfg .venv-released/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear $(@D)

.venv/installed: pyproject.toml .venv/pyvenv.cfg | $(UV)
	$(INSTALL) .venv --editable .
	touch $@

.venv/installed-dev: pyproject.toml .venv/pyvenv.cfg | $(UV)
	$(INSTALL) .venv --editable '.[dev]'
	touch $@ .venv/installed

# aeon requires older releases of numba and NumPy, so the peers get a separate environment.
.venv-peers/installed: benchmarks/peers/requirements.txt .venv-peers/pyvenv.cfg | $(UV)
	$(INSTALL) .venv-peers --requirement $<
	touch $@

.venv-released/installed: .venv-released/pyvenv.cfg | $(UV)
	$(INSTALL) .venv-released "git+file://$(CURDIR)@$(RELEASED_COMMIT)"
	touch $@

.PHONY: check-image
check-image: .venv/installed-dev
	$(BIN)/pytest --capture=no tests/deploy/check_image.py
