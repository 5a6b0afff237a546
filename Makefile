# docs/testing.md describes the targets and their variables.

LINT_VERSION := 2.12.2
GOLANGCI_LINT ?= .cache/golangci-lint-$(LINT_VERSION)/bin/golangci-lint
FUZZ_TIME ?= 10s
BENCH ?= .
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
# Tests wait for much of their time, so one package more than there are CPUs keeps those busy.
PACKAGES_AT_ONCE ?= $(shell expr $$(getconf _NPROCESSORS_ONLN) + 1)

IMAGE := .cache/debian.tar
IMAGE_PACKAGES := python3 gcc libc6-dev make git sudo strace gdb procps libcap2-bin attr apt dpkg-dev chromium \
	python3-pytest python3-pip python3-setuptools python3-wheel

CRIU := .cache/criu/bin/criu
RUNSC := .cache/gvisor/runsc
TRUST_TOOLS := .cache/trust/bin
BIOME := .cache/biome/bin/biome
E2B_SDKS := .cache/e2b
KUBE_TOOLS := .cache/kube/bin
PROMTOOL := .cache/promtool/promtool

VM_PACKAGES := ./internal/runtime/native/... ./internal/runtime/gvisor ./internal/runtime/rootless ./internal/spawn/... ./internal/node ./internal/node/admission
# Emulation is slow, so the VM leaves the API's own suite to `make test`, unless PKG asks for it.
VM_SKIP := ^Test(Service|SuitesWithoutRoot|GVisor.*|ImagesInUse.*|ManyCreates.*|Hibernation.*|MemorySnapshotsName.*|.*Connection.*)$$
ARM64_PACKAGES := ./internal/spawn/... ./internal/runtime/native/seccomp ./internal/runtime/native/disk
# The rest spend their time in other processes, which the detector does not see.
RACE_PACKAGES := ./client/... ./env/... ./internal/control/... ./internal/env/scope ./internal/frontend/... ./internal/guest/... ./internal/image/... \
	./internal/node/... ./internal/runtime/native ./internal/service/...
ARCH = $(shell go env GOHOSTARCH)

PYTHON_TOOLS := .cache/python
# Linting and the wheel install their tools on first use, unless PYTHON names an interpreter that has them.
TOOLS_PYTHON = $(or $(PYTHON),$(CURDIR)/$(PYTHON_TOOLS)/bin/python)
NEEDS_TOOLS = $(if $(PYTHON),,python-tools)
RUFF_FLAGS = --config python/pyproject.toml --cache-dir .cache/ruff

export CGO_ENABLED := 0
# For every go command alike, so that they share one build cache.
export GOFLAGS += -trimpath
# The settings of a Sandlot that is installed here are not for tests.
export SANDLOT_CONFIG := /dev/null
export SANDLOT_TEST_BIN := $(CURDIR)/bin
export SANDLOT_TEST_IMAGE ?= $(if $(wildcard $(IMAGE)),$(CURDIR)/$(IMAGE))
export SANDLOT_TEST_CRIU ?= $(if $(wildcard $(CRIU)),$(CURDIR)/$(CRIU))
export SANDLOT_TEST_RUNSC ?= $(if $(wildcard $(RUNSC)),$(CURDIR)/$(RUNSC))
export SANDLOT_TEST_PROMTOOL ?= $(if $(wildcard $(PROMTOOL)),$(CURDIR)/$(PROMTOOL))
export SANDLOT_TEST_TRUST_TOOLS ?= $(if $(wildcard $(TRUST_TOOLS)),$(CURDIR)/$(TRUST_TOOLS))
export SANDLOT_TEST_E2B ?= $(if $(wildcard $(E2B_SDKS)/installed),$(CURDIR)/$(E2B_SDKS))
export SANDLOT_TEST_KUBE_TOOLS ?= $(if $(wildcard $(KUBE_TOOLS)),$(CURDIR)/$(KUBE_TOOLS))
ifdef PYTHON
TOOLS_PYTHON := $(if $(findstring /,$(PYTHON)),$(abspath $(PYTHON)),$(PYTHON))
export SANDLOT_TEST_PYTHON := $(TOOLS_PYTHON)
else ifneq ($(wildcard $(PYTHON_TOOLS)/installed),)
export SANDLOT_TEST_PYTHON ?= $(TOOLS_PYTHON)
endif
# Tests that call go as root then need not download the modules again.
export GOMODCACHE := $(shell go env GOMODCACHE)

# The linter vets already.
GO_TEST = go test -vet=off -count=1 -timeout=15m -exec "'$(CURDIR)/scripts/as-root'"
# Read by the shell, so that a pattern's $ and | arrive as typed.
override export RUN := $(value RUN)
override export SKIP := $(value SKIP)
TEST_FLAGS = -test.run="$$RUN" -test.skip="$$SKIP" $(if $(V),-test.v)
PYTHON_TEST = scripts/python-test '$(or $(SANDLOT_TEST_PYTHON),python3)' $(if $(V),-v,-q)

.DELETE_ON_ERROR:
.PHONY: build demo root test test-race test-image test-vm test-arm64 bench fuzz lint lint-web web-tools lint-version cross clean
.PHONY: dist test-systemd
.PHONY: python-tools test-python lint-python wheel docker-image cluster-image criu runsc trust-tools e2b-sdks kube-tools

build:
	go build -o bin/sandlot ./cmd/sandlot
ifeq ($(shell go env GOOS),linux)
	go build -ldflags='-s -w' -o bin/sandlot-guest ./cmd/sandlot-guest
else
	GOOS=linux go build -ldflags='-s -w' -o bin/linux/ ./cmd/...
endif

wheel: build $(NEEDS_TOOLS)
	PYTHON='$(TOOLS_PYTHON)' scripts/package wheel $$(go env GOOS)/$$(go env GOARCH) bin dist

dist: build $(NEEDS_TOOLS)
	PYTHON='$(TOOLS_PYTHON)' scripts/dist $(PLATFORMS)

docker-image:
	GOOS=linux go build -o bin/linux/sandlot ./cmd/sandlot
	docker build -f docker/Dockerfile.base -t sandlot-env bin/linux

cluster-image:
	GOOS=linux go build -ldflags='-s -w' -o bin/cluster/ ./cmd/...
	docker build -f deploy/Dockerfile -t sandlot bin/cluster

# It asks for root only where this user can make no user namespace.
demo: build
	@if [ "$$(id -u)" != 0 ] && bin/sandlot unshare true; then bin/sandlot demo; else scripts/as-root bin/sandlot demo; fi

# Asks for the password once, before test binaries would ask side by side.
root:
	@scripts/as-root true

test: root build
	$(GO_TEST) -p=$(PACKAGES_AT_ONCE) $(or $(PKG),./...) $(TEST_FLAGS)
	$(if $(PKG),,$(PYTHON_TEST))

test-python: root build
	$(PYTHON_TEST)

test-race: root build
	CGO_ENABLED=1 $(GO_TEST) -race -short $(or $(PKG),$(RACE_PACKAGES)) $(TEST_FLAGS) \
		$(if $(PKG),,-test.skip='^Test(NativeRuntime|Simultaneous.*)$$')

test-image: $(IMAGE)

$(IMAGE):
	mkdir -p .cache
	scripts/as-root scripts/debian-root - --variant=minbase --format=tar --include='$(IMAGE_PACKAGES)' >$@.new
	mv $@.new $@

criu: $(CRIU)

$(CRIU): scripts/criu-install
	mkdir -p .cache/criu
	scripts/as-root scripts/criu-install .cache/criu

trust-tools: $(TRUST_TOOLS)

$(TRUST_TOOLS):
	micromamba create -y -q -p '$(CURDIR)/$(@D)' -c conda-forge cosign=3.0.4 trivy=0.70.0

kube-tools: $(KUBE_TOOLS)

$(KUBE_TOOLS):
	micromamba create -y -q -p '$(CURDIR)/$(@D)' -c conda-forge kubernetes-server=1.34.3 etcd=3.4.16 kubernetes-helm=4.2.0

e2b-sdks: $(E2B_SDKS)/installed

$(E2B_SDKS)/installed: scripts/e2b-sdks internal/frontend/e2b/testdata/sdk/package-lock.json
	scripts/e2b-sdks '$(CURDIR)/$(@D)'
	touch $@

.PHONY: promtool
promtool: $(PROMTOOL)

# Installing Debian 12's package would start a server.
$(PROMTOOL):
	mkdir -p $(@D)
	cd $(@D) && apt-get -qq download prometheus && dpkg-deb -x prometheus_*.deb root && mv root/usr/bin/promtool . && rm -r root prometheus_*.deb

runsc: $(RUNSC)

$(RUNSC):
	mkdir -p $(@D)
	scripts/as-root scripts/debian-13-extract runsc $(@D)/root
	cp $(@D)/root/usr/bin/runsc $@
	scripts/as-root rm -rf $(@D)/root

test-vm: build .cache/vm-$(ARCH)/root.ext4
	scripts/vm/test $(ARCH) .cache/vm-$(ARCH) '$(or $(PKG),$(VM_PACKAGES))' $(TEST_FLAGS) $(if $(PKG),,-test.skip='$(VM_SKIP)')

test-arm64: .cache/vm-arm64/root.ext4
	GOARCH=arm64 go build -ldflags='-s -w' -o .cache/bin-arm64/ ./cmd/...
	SANDLOT_TEST_BIN=.cache/bin-arm64 scripts/vm/test arm64 .cache/vm-arm64 '$(or $(PKG),$(ARM64_PACKAGES))' $(TEST_FLAGS)

# The second package is the first under a later version, to upgrade to.
test-systemd: build .cache/vm-systemd/root.ext4
	rm -rf .cache/bin-systemd
	GZIP_LEVEL=1 VERSION=1 scripts/package deb linux/$(ARCH) bin .cache/bin-systemd
	GZIP_LEVEL=1 VERSION=2 scripts/package deb linux/$(ARCH) bin .cache/bin-systemd
	cp bin/sandlot bin/sandlot-guest .cache/bin-systemd
	SANDLOT_TEST_BIN=.cache/bin-systemd VM_INIT=scripts/vm/init-systemd VM_SECONDS=$(or $(VM_SECONDS),2400) \
		scripts/vm/test $(ARCH) .cache/vm-systemd ./internal/installtest $(TEST_FLAGS)

.cache/vm-systemd/root.ext4: scripts/vm/build
	mkdir -p $(@D)
	scripts/as-root scripts/vm/build $(ARCH) $(@D) systemd,dbus,libpam-systemd,docker.io,apparmor

.cache/vm-%/root.ext4: scripts/vm/build
	mkdir -p $(@D)
	scripts/as-root scripts/vm/build $* $(@D)

bench: root build
	$(GO_TEST) -p=1 -run='^$$' -bench='$(BENCH)' $(or $(PKG),./...)
	$(if $(PKG),,scripts/as-root env SANDLOT_CRIU='$(SANDLOT_TEST_CRIU)' bin/sandlot bench $(if $(SANDLOT_TEST_IMAGE),--image '$(SANDLOT_TEST_IMAGE)') $(BENCH_FLAGS))

fuzz: root
	scripts/fuzz $(FUZZ_TIME) $(or $(PKG),./...)

lint: $(GOLANGCI_LINT) $(if $(PKG),,lint-python)
	GOGC=300 $(GOLANGCI_LINT) run $(PKG)
	go mod tidy -diff

lint-python: $(NEEDS_TOOLS)
	'$(TOOLS_PYTHON)' -m ruff check $(RUFF_FLAGS) .
	'$(TOOLS_PYTHON)' -m ruff format --check $(RUFF_FLAGS) .
	cd python && '$(TOOLS_PYTHON)' -m mypy --cache-dir '$(CURDIR)/.cache/mypy'

lint-web: $(BIOME)
	cd internal/frontend/console && '$(CURDIR)/$(BIOME)' ci --error-on-warnings

web-tools: $(BIOME)

$(BIOME):
	micromamba create -y -q -p '$(CURDIR)/.cache/biome' -c conda-forge biome=2.4.10

python-tools: $(PYTHON_TOOLS)/installed

$(PYTHON_TOOLS)/installed: scripts/python-tools
	scripts/python-tools '$(CURDIR)/$(PYTHON_TOOLS)'
	touch $@

lint-version:
	@echo $(LINT_VERSION)

.cache/golangci-lint-%/bin/golangci-lint:
	GOBIN='$(abspath $(@D))' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$*

# Nothing is kept, so the compiler may skip its optimisations.
cross:
	GOOS=darwin GOARCH=arm64 go build -gcflags='all=-N -l -dwarf=false' ./client/... ./env/... ./cmd/sandlot
	GOOS=linux GOARCH=arm64 go build -gcflags='all=-N -l -dwarf=false' $(or $(ARM64_BUILD),./...)

clean:
	rm -rf bin dist .cache
