# demo and test start a PostgreSQL of their own, and never touch the one at DATABASE_URL.
unexport DATABASE_URL

SQLC := go tool -modfile=.ci/tools/go.mod sqlc
GOLANGCI_LINT ?= golangci-lint
# Tests and benchmarks use the Python that `make python` has installed, if there is one.
export FENCEQ_TEST_PYTHON ?= $(wildcard $(or $(FENCEQ_CI_CACHE),/var/tmp/fenceq-ci-$(shell id -u))/python/bin/python)

# For example: make test PACKAGES=./tests/install TESTFLAGS='-run Rollback'
PACKAGES ?= ./...
TESTFLAGS ?=
# On Linux the race detector needs a C compiler.
RACE ?= $(if $(filter 1 darwin,$(shell go env CGO_ENABLED GOOS)),-race,$(warning no C compiler: testing without the race detector))

.PHONY: bench demo rust test generate lint mutate postgres

demo: postgres
	go run ./cmd/fenceq demo

test: postgres
	go build -buildvcs=false -o bin/fenceq ./cmd/fenceq
	FENCEQ_TEST_COMMAND='$(CURDIR)/bin/fenceq' GORACE=atexit_sleep_ms=0 \
		go run ./internal/dev/runtests $(RACE) -count=1 $(TESTFLAGS) $(PACKAGES)

# See docs/faults.md. For example: make soak TESTFLAGS='-seed 42'
.PHONY: chaos soak
chaos: postgres
	go test ./tests/chaos -tags chaos -count=1 -v -timeout 30m -run 'ChaosBreaks|ChaosOnCitus|Failover' $(TESTFLAGS)

soak: postgres
	go test ./tests/chaos -tags chaos -count=1 -v -timeout 90m -run Soak $(TESTFLAGS)

# Holds today's code to the two promises, against the release in git's history. See docs/upgrading.md.
.PHONY: compat
compat: postgres
	go test ./tests/release -tags compat -count=1 -timeout 30m $(TESTFLAGS)
	rm -r bin/compat

# Looks for calls whose cost grows with the backlog, and then checks the budgets on larger crowds. See docs/bounds.md.
.PHONY: sweep
sweep: postgres
	go test ./tests/sweep -count=1 -timeout 90m -full $(TESTFLAGS)
	go test ./tests/sweep -count=1 -timeout 30m -n 12000 -run 'NoCallGrows/^(expired|outdated|dependents)' $(TESTFLAGS)

# Weakens each condition of the fence in turn, and demands that a test fails. See docs/guarantees.md.
mutate: postgres
	go run ./tests/mutate

# See docs/performance.md. For example: make bench BENCH='-scale 0.02 -runs 1'
bench: postgres typescript-build tests/bench/graphile/node_modules
	go -C tests/bench run . $(BENCH)

tests/bench/graphile/node_modules: tests/bench/graphile/package-lock.json
	npm --prefix tests/bench/graphile ci --no-audit --no-fund

# Tests the TypeScript package. See docs/typescript.md.
.PHONY: typescript typescript-build
typescript: postgres typescript-build
	go run ./internal/dev/withdb npm --prefix clients/typescript test

# Builds it, with the workers that the Go tests skip until then.
typescript-build: clients/typescript/node_modules
	npm --prefix clients/typescript run --silent build
	npm --prefix clients/typescript run --silent build:tests

clients/typescript/node_modules: clients/typescript/package-lock.json
	npm --prefix clients/typescript ci --no-audit --no-fund
	touch $@

# Builds the Rust worker, which tests/languages skips until then. See docs/languages.md.
rust:
	cd clients/rust && cargo build $(if $(wildcard /usr/share/cargo/registry/tokio-postgres-*),--config debian.toml)

# Lints, tests and builds clients/python. It needs micromamba.
.PHONY: python
python: postgres
	.ci/python

# Rewrites the migration of schema/functions, db/ and schema/current/. The first run builds sqlc, which takes minutes.
generate: postgres
	go run ./internal/dev/functions schema
	$(SQLC) generate
	go run ./internal/dev/withdb go run ./internal/dev/current schema/current

# Lints every Go module that has code. The cache is this checkout's own: a shared one
# replays findings under another checkout's paths, where nolint comments may be gone.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache
lint:
	@for module in $$(git ls-files go.mod '*/go.mod' ':!.ci/tools'); do \
		echo "lint $$module"; \
		(cd "$$(dirname "$$module")" && $(GOLANGCI_LINT) run --allow-serial-runners ./...) || failed=1; \
	done; test -z "$$failed"

# Installs PostgreSQL's binaries, if the machine has none.
postgres:
	@set -e; found=$$(go run ./internal/dev/findpg); test -z "$$found" || exit 0; \
	echo "This machine has no PostgreSQL 14 or later (set FENCEQ_PG_BIN if it has)."; \
	if command -v apt-get >/dev/null; then \
		echo "Installing it with apt-get."; \
		sudo=; test "$$(id -u)" = 0 || sudo=sudo; \
		$$sudo apt-get update; \
		$$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y postgresql; \
	elif command -v brew >/dev/null; then \
		echo "Installing it with Homebrew."; \
		brew install postgresql@17; \
	else \
		echo "Install its server package, then run make again."; exit 1; \
	fi
