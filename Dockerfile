# One image holds the provider and the cloud controller manager. `make image` writes the same one without a container
# engine; this file is for pipelines that want a Dockerfile, and for other platforms than linux/amd64.
# The compiler runs on the build machine's own platform, so `--platform linux/amd64,linux/arm64` needs no emulation.
ARG GO_IMAGE=golang:1.27

FROM --platform=$BUILDPLATFORM $GO_IMAGE AS build
ENV CGO_ENABLED=0 GOTOOLCHAIN=go1.27.3
WORKDIR /src
COPY go.mod go.sum ./
COPY cmd cmd
COPY pkg pkg
ARG TARGETOS TARGETARCH
ARG VERSION=dev
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o /out/ \
    ./cmd/karpenter-provider-oxide ./cmd/oxide-cloud-controller-manager

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/ /usr/bin/
COPY --chmod=644 LICENSE /
ARG VERSION=dev
LABEL org.opencontainers.image.title=karpenter-provider-oxide \
      org.opencontainers.image.description="Karpenter provider and cloud controller manager for Oxide racks" \
      org.opencontainers.image.source=https://github.com/karpenterprovideroxide/karpenter-provider-oxide \
      org.opencontainers.image.licenses=Apache-2.0 \
      org.opencontainers.image.version=$VERSION
ENV PATH=/usr/bin
USER 65532:65532
ENTRYPOINT ["/usr/bin/karpenter-provider-oxide"]
