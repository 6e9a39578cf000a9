# Karpenter needs a newer Go than most systems have; the go command fetches this one.
export GOTOOLCHAIN := go1.27.3
export CGO_ENABLED := 0
# The image must not depend on where the checkout is. With one setting for all, everything shares a build cache.
export GOFLAGS := $(filter-out -trimpath,$(shell go env GOFLAGS)) -trimpath

TOOLS := $(CURDIR)/.tools
export PATH := $(TOOLS):$(PATH)

VERSION ?= $(shell git describe --tags --always --abbrev=7 --dirty 2>/dev/null || echo dev)
IMAGE ?= $(if $(REGISTRY),$(REGISTRY)/)karpenter-provider-oxide
# The image is dated by its commit. Without .git, git must not answer for a repository further up.
REVISION ?= $(shell git --git-dir=.git rev-parse HEAD 2>/dev/null)
SOURCE_DATE_EPOCH ?= $(shell git --git-dir=.git log -1 --no-show-signature --format=%ct 2>/dev/null || echo 0)
PLAIN_HTTP ?= false
PLUGIN_PLATFORMS ?= darwin/amd64 darwin/arm64 linux/amd64 linux/arm64

CONTROLLERS := karpenter-provider-oxide oxide-cloud-controller-manager
COMMANDS := $(CONTROLLERS) kubectl-oxide
TAGS := e2e,conformance,real,guest,bench,image

.DEFAULT_GOAL := help
# Each go command already uses every core.
.NOTPARALLEL:
.PHONY: help build demo demo-real node-image check-real real-inputs \
	test test-unit test-e2e test-rack test-real test-real-short test-datapath test-guest test-haproxy conformance bench bench-proxy \
	lint vet generate verify presubmit image push dist clean FORCE

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  %-14s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

build: $(addprefix bin/,$(COMMANDS)) bin/oxide-sim bin/kubectl ## Build everything into bin/

$(addprefix bin/,$(COMMANDS)): bin/%: FORCE
	go build -ldflags '-s -w' -o $@ ./cmd/$*

bin/oxide-sim: FORCE
	go build -ldflags '-s -w' -o $@ ./kwok

# Stands for all of Kubernetes' programs. KUBE_BIN_DIR is honoured even when bin/ already has some.
bin/kubectl: $(if $(KUBE_BIN_DIR),FORCE)
	hack/kube-programs.sh bin

demo: build ## Run the main job on a simulated rack, narrated
	bin/oxide-sim demo

demo-real: real-inputs ## Follow the install guide on real kubelets, and call the floating IP (needs root)
	go run ./test/demo

node-image: check-real .cache/node-image/root ## Build what real guests boot from (needs root)

.cache/node-image/root: $(shell find hack/node-image -type f) | bin/kubelet
	hack/tools.sh coredns
	hack/node-image/build.sh $(@D)
	touch $@

check-real:
	@hack/check-real.sh

bin/kubelet:
	hack/kube-programs.sh bin

# Real guests run where there is no internet, so whatever the guide downloads is fetched first.
real-inputs: node-image build ## Fetch and build all that the install guide needs on real guests (needs root)
	hack/tools.sh helm
	@$(MAKE) --no-print-directory .cache/release $(IMAGE_PROGRAMS) VERSION=0.2.0
	@[ -z "$$SUDO_UID" ] || chown "$$SUDO_UID:$$SUDO_GID" bin .tools .cache .cache/image

test: test-unit test-e2e ## Run the unit and end-to-end tests

test-unit: build
	go test -timeout 20m ./...

test-e2e: build
	go test -tags e2e -count 1 -timeout 40m -parallel 3 ./test/e2e/...

test-rack: ## Run the rack's behaviour tests against OXIDE_HOST, in a scratch project
	go test -count 1 -v -timeout 60m ./kwok/rack -run Behaviour -real-rack

TEST_REAL = go test -tags real -count 1 -v -timeout 90m ./test/real -run

test-real: real-inputs .cache/released/layer.tar .cache/echo/layer.tar ## Run the product as pods on real kubelets, under load; RUN selects tests (needs root)
	$(TEST_REAL) '$(RUN)'

test-real-short: real-inputs ## The part of test-real that CI runs: the install guide, and the data path
	$(TEST_REAL) 'InstallGuide|DataPath'

test-datapath: real-inputs ## The part of test-real that sends packets through both modes of kube-proxy
	$(TEST_REAL) DataPath

bench-proxy: real-inputs ## Measure the proxy beside no proxy and a hand-tuned HAProxy (needs root and wrk)
	$(TEST_REAL) Throughput -throughput-rounds 7

test-haproxy: ## Run the proxy's configuration and script on every HAProxy that Debian has, oldest to newest
	HAPROXY_DIRS=$$(hack/haproxy-versions.sh .cache/haproxy) go test -count 1 ./pkg/ccm/internal/loadbalancer/proxy/haproxy

.cache/echo/layer.tar: test/real/echo/main.go
	CGO_ENABLED=0 go build -o $(@D)/echo ./test/real/echo
	chmod 755 $(@D)/echo && tar -cf $@ -C $(@D) echo

.cache/released/layer.tar: hack/build-released.sh
	hack/build-released.sh $(@D)

test-guest: build .cache/guest/root.img ## Join a real VM under QEMU (needs root)
	go test -tags guest -count 1 -v -timeout 90m ./test/guest

# Made apart from the test, which has no network.
.cache/guest/root.img: test/guest/build-image.sh $(shell find test/guest/image -type f)
	test/guest/build-image.sh $(@D)

conformance: build ## Run Karpenter's own suites; FILES selects some
	go test -tags conformance -count 1 -v -timeout 4h ./test/conformance

bench: build ## Measure beside Karpenter's own KWOK provider
	go test -tags bench -count 1 -v -timeout 4h ./test/bench

lint: ## Run golangci-lint on all code
	hack/tools.sh golangci-lint
	$(TOOLS)/golangci-lint run --build-tags $(TAGS) ./...

vet: ## Run go vet
	go vet -tags $(TAGS) ./...

generate: build ## Regenerate the CRD, the simulator's roles and the reference pages
	hack/tools.sh controller-gen helm
	hack/generate.sh

verify: ## Fail if a generated file or go.mod is out of date
	@before=$$(git diff HEAD; git status --porcelain) && $(MAKE) generate && \
	if [ "$$before" != "$$(git diff HEAD; git status --porcelain)" ]; then \
		git status --short; echo 'Generated files were out of date: commit the result of `make generate`.'; exit 1; \
	fi
	go mod tidy -diff

presubmit: verify vet lint test ## Run everything that CI runs without root

# What is released must not depend on the settings of whoever builds it.
RELEASE_ENV := CGO_ENABLED=0 GOFLAGS='-trimpath -buildvcs=false' GOAMD64=v1 GOARM64=v8.0 GOEXPERIMENT= GOFIPS140=off GOWORK=off
IMAGE_PROGRAMS := $(addprefix .cache/image/,$(CONTROLLERS))
WRITE_IMAGE = .cache/release image --name '$(IMAGE)' --version '$(VERSION)' --revision '$(REVISION)' \
	--epoch '$(SOURCE_DATE_EPOCH)' --output dist/image.tar $(IMAGE_PROGRAMS)

.cache/release: FORCE
	$(RELEASE_ENV) GOOS= GOARCH= go build -o $@ ./hack/release

# They are kept, so that go links them again only after a change.
$(IMAGE_PROGRAMS): .cache/image/%: FORCE
	$(RELEASE_ENV) GOOS=linux GOARCH=amd64 go build -ldflags '-s -w -X main.version=$(VERSION)' -o $@ ./cmd/$*

.PHONY: test-image
test-image: ## Test `make image`, `make push` and the Dockerfile (needs root, buildah and busybox)
	hack/tools.sh helm
	go test -tags image -count 1 -v -timeout 30m ./test/image

image: .cache/release $(IMAGE_PROGRAMS) ## Write the container image to dist/image.tar
	$(WRITE_IMAGE)

push: ## Push the image and both charts to REGISTRY
	@test -n "$(REGISTRY)" || { echo 'Set REGISTRY to where the image and the charts should go.'; exit 1; }
	@$(MAKE) --no-print-directory .cache/release $(IMAGE_PROGRAMS)
	hack/tools.sh helm
	rm -rf .cache/charts
	hack/package-charts.sh '$(VERSION)' .cache/charts
	$(WRITE_IMAGE) --push --plain-http=$(PLAIN_HTTP)
	.cache/release push-charts --plain-http=$(PLAIN_HTTP) '$(REGISTRY)/charts' .cache/charts/*.tgz

dist: bin/kubectl .cache/release $(IMAGE_PROGRAMS) ## Build the archives, charts, image, SBOM and checksums into dist/
	hack/tools.sh helm
	rm -rf dist
	$(WRITE_IMAGE)
	$(RELEASE_ENV) VERSION='$(VERSION)' PLUGIN_PLATFORMS='$(PLUGIN_PLATFORMS)' hack/dist.sh

clean: ## Remove what was built
	rm -rf bin dist .cache .tools
