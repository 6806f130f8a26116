PREFIX ?= /usr/local
CARGO ?= cargo
SUITE = $(CARGO) test --locked --test suite
# Those that cannot be fetched come first, so that a missing one is named at once.
LAB_TOOLS = curl setpriv dbus-daemon etcd kube-apiserver kubectl

# For the searches.
OPTIMISED = $(foreach setting,opt-level=2 debug-assertions=false overflow-checks=true,--config profile.test.package.host-upgrader.$(setting))
UNITS = $(CARGO) test --locked --lib $(OPTIMISED)

.PHONY: build install test-programs test test-page demo picture lint check-laptops packages own-packages test-packages test-boots test-systems test-arm test-windows test-cluster test-updaters chaos prove mutations bench fuzz

build:
	$(CARGO) build --locked --release

# Does not rebuild, so that `sudo make install` needs no Rust toolchain.
install: target/release/host-upgrader
	DESTDIR='$(DESTDIR)' PREFIX='$(PREFIX)' packaging/install.sh $<

target/release/host-upgrader:
	$(MAKE) build

# What `test` would compile.
test-programs:
	tests/released.sh >/dev/null
	$(UNITS) --no-run
	$(SUITE) --no-run

# The scenarios mostly wait, so more of them run at once than there are cores.
test:
	tests/tools.sh apt-config $(LAB_TOOLS) libfaketime promtool alertmanager >/dev/null
	tests/released.sh >/dev/null
	$(UNITS) -- $(T)
	$(SUITE) -- --test-threads 6 $(T)

test-page:
	$(SUITE) -- --ignored report::the_page

demo:
	@tests/tools.sh $(LAB_TOOLS) >/dev/null
	@$(SUITE) --quiet -- --ignored --nocapture demo::three

picture:
	$(SUITE) -- --ignored demo::picture report::picture

lint:
	$(CARGO) fmt --check
	$(CARGO) check --locked
	$(CARGO) clippy --locked --all-targets -- -D warnings
	shellcheck --external-sources --source-path=SCRIPTDIR .ci/run $$(find packaging tests docs fuzz -name '*.sh')

check-laptops:
	packaging/check-laptops.sh

packages:
	packaging/build.sh

own-packages:
	ARCHITECTURES="$$(uname -m)" packaging/build.sh

test-packages: own-packages
	tests/guests/test-packages.sh $(T)

test-boots: own-packages
	for group in $(or $(T),grub grub-secure-boot grub-ubuntu grub-bls grub-rhel8 grub-osbuild systemd-boot kexec kexec-secure-boot evidence); do tests/guests/test-packages.sh $$group || exit; done

test-systems: own-packages
	tests/guests/test-packages.sh debian11
	tests/guests/test-packages.sh selinux

test-arm: packages
	bash -c '. packaging/tools.sh && need qemu-aarch64:qemu-user /usr/aarch64-linux-gnu/lib/ld-linux-aarch64.so.1:libc6-arm64-cross'
	$(SUITE) -- --ignored arm::an

test-windows:
	ARCHITECTURES="$$(uname -m) windows" packaging/build.sh
	$(SUITE) -- --ignored windows::

test-cluster: own-packages
	tests/guests/test-cluster.sh

test-updaters: own-packages
	tests/guests/test-updaters.sh $(T)

chaos:
	$(SUITE) -- --ignored --nocapture chaos::

prove:
	$(CARGO) test --locked --lib --profile brisk -- --ignored --nocapture --test-threads 1 $(T)

mutations:
	tests/mutations.sh $(T)

BENCH = $(SUITE) --profile brisk -- --ignored --nocapture --test-threads 1

# The binary as its package installs it.
bench: own-packages
	dpkg-deb --extract target/packages/*_"$$(dpkg --print-architecture)".deb target/bench
	$(CARGO) build --locked --profile brisk --example crowd
	ulimit -n "$$(ulimit -Hn)" && HOST_UPGRADER="$(CURDIR)/target/bench/usr/bin/host-upgrader" $(BENCH) bench::$(T) bench_pools::$(T)
ifndef T
	@echo 'The release before, on this machine:'
	released=$$(tests/released.sh release) && HOST_UPGRADER=$$released $(BENCH) dead_time full_node rollout_of_49
	tests/guests/test-packages.sh libssl
endif

fuzz:
	fuzz/run.sh $(T)
