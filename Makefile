GOLANGCI_VERSION := v2.16.0
CONTROLLER_TOOLS_VERSION := v0.23.0

# Tools are built once for all checkouts, and stay out of go.mod.
TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/quorate
GOLANGCI := $(TOOLS)/golangci-lint-$(GOLANGCI_VERSION)/golangci-lint
CONTROLLER_GEN := $(TOOLS)/controller-gen-$(CONTROLLER_TOOLS_VERSION)/controller-gen
HELM := $(TOOLS)/forge/helm/bin/helm

.PHONY: build test chaos soak fuzz dist lint fmt docs manifests bench

build:
	CGO_ENABLED=0 go build -trimpath -o bin/ ./cmd/...

# These run under the race detector, as do the agents and gateways that they start. The simulation shares nothing.
packages = $(shell go list -e -tags lab $(1))
RACED = $(filter-out %/internal/sim,$(call packages,./internal/... ./srv/... ./test/lab ./test/chaos))

# Needs root: the lab makes network namespaces and installs the servers that it tests against.
# Two packages at a time, because most of them run whole clusters.
test:
	test/lab/install.sh
	go test -tags lab -p 2 -timeout 30m -race $(RACED)
	go test -tags lab -p 2 -timeout 30m $(filter-out $(RACED),$(call packages,./...))

# A long fault campaign. `make test` runs a short one.
FAULTS ?= 500
SEED ?= 1
chaos:
	test/lab/install.sh
	go test -tags lab -count 1 -timeout 0 -v ./test/chaos -run '^TestCampaign$$' -faults $(FAULTS) -seed $(SEED)

soak:
	test/lab/install.sh
	go run -tags lab ./test/soak

# `go test` runs each fuzz target on its seeds only.
FUZZTIME ?= 10s
fuzz:
	test/fuzz.sh $(FUZZTIME)

# Fills dist/. docs/install.md says with what.
VERSION ?= $(shell git describe --tags --exact-match --match 'v*' 2>/dev/null || git log -1 --format=v0.0.0-%ct.g%h --abbrev=12)
SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/arm64 darwin/amd64
dist:
	CGO_ENABLED=0 go run -C deploy/dist -trimpath . -root '$(CURDIR)' -version '$(VERSION)' -time '$(SOURCE_DATE_EPOCH)' -platforms '$(PLATFORMS)'

lint: $(GOLANGCI)
	$(GOLANGCI) run --allow-parallel-runners

fmt: $(GOLANGCI)
	$(GOLANGCI) fmt

docs:
	go test ./internal/cli -run '^TestConfigurationPageMatchesFlags$$' -update
	go test ./internal/doctor -run '^TestCodesPage$$' -update

# All that follows from api/ and the chart. Helm takes CRDs only from the chart's own directory.
manifests: $(CONTROLLER_GEN) $(HELM)
	$(CONTROLLER_GEN) object crd paths=./api/... output:crd:dir=deploy/kubernetes/crds
	cp -R deploy/kubernetes/crds deploy/kubernetes/chart/
	{ printf 'apiVersion: v1\nkind: Namespace\nmetadata:\n  name: quorate\n'; \
	  $(HELM) template quorate deploy/kubernetes/chart --namespace quorate; } >deploy/kubernetes/operator.yaml

# A program that fails stops no other. The report draws docs/charts and lists every target.
BENCH_PROGRAMS ?= $(filter-out measure report,$(notdir $(wildcard bench/*)))
bench: export BENCH_RECORD = $(CURDIR)/bin/bench.jsonl
bench:
	test/lab/install.sh
	mkdir -p bin && : >"$$BENCH_RECORD"
	status=0; for program in $(BENCH_PROGRAMS); do go run -tags lab ./bench/$$program || status=1; done; \
	go run ./bench/report "$$BENCH_RECORD" docs/charts && exit $$status

$(GOLANGCI):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)

$(CONTROLLER_GEN):
	GOBIN=$(@D) go install sigs.k8s.io/controller-tools/cmd/controller-gen@$(CONTROLLER_TOOLS_VERSION)

$(HELM):
	test/lab/install.sh
