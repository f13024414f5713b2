# Each target first installs the system packages that it lacks. ARGS is passed on: make run ARGS="--listen :80"

TARGET := $(or $(CARGO_TARGET_DIR),target)
# AWS's SDK adds minutes to a first build, so `make run` leaves it out.
RUN_FLAGS := --locked --features http3
CARGO_FLAGS := $(RUN_FLAGS),dynamodb
TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/carom
RUFF := $(TOOLS)/ruff/bin/ruff

.PHONY: run test test-cluster cluster lint perf bench fuzz dist

run:
	@scripts/install-packages build
	cargo run --release $(RUN_FLAGS) -- serve $(ARGS)

test:
	@scripts/install-packages build test
	cargo test --workspace $(CARGO_FLAGS) $(ARGS)

# The tests that need PostgreSQL, CockroachDB, etcd, a Kafka broker, ClickHouse, ZooKeeper, Flink, MinIO, Redis,
# dynalite and workerd.
test-cluster:
	@scripts/install-packages build test engines
	@scripts/install-engines conda tansu chdb flink deploy
	cargo test --workspace $(CARGO_FLAGS) $(ARGS) -- --ignored

cluster:
	@scripts/install-packages build engines
	@scripts/install-engines conda tansu
	cargo build --release $(CARGO_FLAGS)
	scripts/cluster $(TARGET)/release/carom

lint:
	@scripts/install-packages build lint
	cargo fmt --all --check
	cargo clippy --workspace --all-targets $(CARGO_FLAGS) -- -D warnings
	cargo clippy --locked -- -D warnings
	$(TOOLS)/cargo-deny/bin/cargo-deny --locked check --deny warnings --hide-inclusion-graph bans licenses sources
	shellcheck .ci/run scripts/* deploy/debian/*
	$(RUFF) check --no-cache --line-length 120 testing
	$(RUFF) format --no-cache --line-length 120 --check testing
	npx biome ci --error-on-warnings
	npx tsc
	npx tsc --noEmit --project deploy/cloudflare

# Only the part `faults` needs CockroachDB, so the others go on where it cannot be installed.
perf:
	@scripts/install-packages build perf engines
	-@scripts/install-engines conda
	cargo build --release $(CARGO_FLAGS) --workspace --bins --examples
	PATH="$$PATH:/usr/sbin" $(TARGET)/release/examples/perf --carom $(TARGET)/release/carom --directory $(TARGET)/perf $(ARGS)

bench:
	@scripts/install-packages build
	cargo bench $(RUN_FLAGS) --workspace --bench hit-path

# Ten minutes for each target, unless ARGS gives seconds, and perhaps targets.
fuzz:
	@scripts/install-packages build
	scripts/fuzz $(or $(ARGS),600)

dist:
	@scripts/install-packages build dist
	cargo build --release $(CARGO_FLAGS)
	scripts/dist $(TARGET)/release/carom $(TARGET)/dist
