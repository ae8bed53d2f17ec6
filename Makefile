CARGO ?= cargo
CARGO_TARGET_DIR ?= target
# `make demo PROFILE=dev` builds sooner and runs slower. Packages and benchmarks get `dist`.
PROFILE ?= $(if $(filter package bench%,$(MAKECMDGOALS)),dist,release)
export PROFILE
# Where the demo listens.
PORT ?= 8080
# How long `make soak` runs the simulator.
FOR ?= 10m
# How long `make fuzz` runs each reader.
SECONDS_EACH ?= 300

bin := $(CARGO_TARGET_DIR)/$(patsubst dev,debug,$(PROFILE))
sudo := $(if $(filter 0,$(shell id -u)),,sudo)
as_root := --config 'target."cfg(unix)".runner = "scripts/as-root"'

.PHONY: build package demo cluster test test-install test-vm soak quick lint keep-release bench bench-scale bench-planner picture

build:
	@scripts/install build
	$(CARGO) build --locked --profile $(PROFILE) -p muster -p xtask

package:
	@scripts/install build package
	@$(MAKE) --no-print-directory build
	$(bin)/xtask package --muster $(bin)/muster --out $(CARGO_TARGET_DIR)/package $(ARGS)

demo:
	@scripts/install build demo
	@$(MAKE) --no-print-directory build
	$(sudo) $(bin)/xtask demo --muster $(bin)/muster --port $(PORT)

cluster:
	@scripts/install build cluster
	@$(MAKE) --no-print-directory build
	@scripts/as-root $(bin)/xtask cluster --muster $(bin)/muster

test:
	@scripts/install build test
	$(CARGO) test --locked --workspace --no-fail-fast $(as_root) $(ARGS)

# It installs the last commit, not the working tree. It builds from nothing: Cargo takes its own
# checkouts for unchanging, and would reuse crates that another commit left in a shared folder.
test-install:
	@scripts/install build demo cluster
	$(CARGO) build --locked --profile $(PROFILE) -p xtask
	root=$$(mktemp -d) && trap 'rm -rf "$$root"' EXIT && cd "$$root" && \
	$(CARGO) install --locked --git file://$(CURDIR) muster --root . \
	    --profile $(PROFILE) --target-dir target && \
	$(CURDIR)/scripts/as-root $(abspath $(bin))/xtask host -- \
	    $(abspath $(bin))/xtask demo --muster "$$root/bin/muster"

test-vm:
	@scripts/install build demo cluster vm
	@scripts/vm-image
	$(CARGO) test --locked --test it $(as_root) -- --ignored --nocapture on_debians_kernel

soak:
	@scripts/install build
	$(CARGO) run --locked --profile $(PROFILE) -p muster-sim -- --for $(FOR)
	@MUSTER_SOAK=1 $(MAKE) --no-print-directory test ARGS='--test it $(ARGS)'

.PHONY: chaos endurance
chaos endurance:
	@scripts/install build cluster chaos
	$(CARGO) build --locked --profile $(PROFILE) -p muster -p muster-chaos
	@scripts/as-root $(bin)/muster-chaos $@ --muster $(bin)/muster $(ARGS)

.PHONY: fuzz
fuzz: fuzz/Cargo.lock
	@scripts/install build fuzz
	scripts/fuzz $(SECONDS_EACH) $(ARGS)

# So that the fuzzer gets the versions that are shipped. Cargo adds libFuzzer to the copy.
fuzz/Cargo.lock: Cargo.lock
	cp $< $@

quick:
	@scripts/install build
	$(CARGO) test --locked --workspace --no-fail-fast $(ARGS) -- --skip as_root

lint: fuzz/Cargo.lock
	@scripts/install build lint
	$(CARGO) fmt --all --check
	shellcheck .ci/run scripts/* crates/lab/src/*.sh examples/*/*.cgi examples/pod/app/bin/* packaging/debian/* src/cli/*/*.sh tests/it/as_root/releases/*.sh
	pyflakes3 tests
	npm --prefix crates/dashboard run --silent lint
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	$(CARGO) fmt --manifest-path fuzz/Cargo.toml --check
	$(CARGO) clippy --manifest-path fuzz/Cargo.toml --no-default-features \
	    --target-dir $(CARGO_TARGET_DIR) -- -D warnings

keep-release:
	@scripts/install build test
	MUSTER_KEEP_RELEASE=1 $(CARGO) test --locked --test it $(as_root) -- --ignored keep_this_release
	MUSTER_KEEP_RELEASE=1 $(CARGO) test --locked --bin muster --test it $(as_root) -- \
	    surface:: compatibility:: prometheus_scrapes

bench:
	@scripts/install build bench >&2
	@$(MAKE) --no-print-directory build >&2
	@scripts/as-root $(bin)/xtask bench --muster $(bin)/muster $(ARGS)

bench-scale:
	@scripts/install build cluster >&2
	@$(MAKE) --no-print-directory build >&2
	@scripts/as-root $(bin)/xtask scale --muster $(bin)/muster $(ARGS)

bench-planner:
	@scripts/install build >&2
	@$(MAKE) --no-print-directory build >&2
	@$(bin)/xtask planner $(ARGS)

.PHONY: bench-growth
bench-growth:
	@scripts/install build >&2
	@$(MAKE) --no-print-directory build >&2
	@$(bin)/xtask growth $(ARGS)

picture:
	@scripts/install build cluster picture
	$(CARGO) test --locked --test it $(as_root) -- --ignored dashboard::picture
