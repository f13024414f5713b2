# Each target first installs the system packages that it lacks. ARGS is passed on: make run ARGS="--listen :80"

TARGET := $(or $(CARGO_TARGET_DIR),target)

.PHONY: run test lint perf bench

run:
	@scripts/install-packages build
	cargo run --release --locked -- serve $(ARGS)

test:
	@scripts/install-packages build test
	cargo test --workspace --locked $(ARGS)

lint:
	@scripts/install-packages build lint
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	shellcheck .ci/run scripts/install-packages

perf:
	@scripts/install-packages build perf
	cargo build --release --locked --workspace --bins --examples
	PATH="$$PATH:/usr/sbin" $(TARGET)/release/examples/perf --carom $(TARGET)/release/carom --directory $(TARGET)/perf $(ARGS)

bench:
	@scripts/install-packages build
	cargo bench --locked --workspace --bench hit-path
