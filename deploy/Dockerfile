# From the repository's root:
#   docker build -f deploy/Dockerfile --build-arg VERSION=v1.2.3 -t heatsink:v1.2.3 .

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -buildvcs=false -o /out/heatsink \
      -ldflags "-s -w -X github.com/heatsink/heatsink/internal/base/release.stamp=$VERSION" ./cmd/heatsink && \
    mkdir -p /out/lib/heatsink

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/heatsink /usr/bin/heatsink
# For the journal. A named volume mounted here takes the directory's owner.
COPY --from=build --chown=65532:65532 /out/lib/ /var/lib/
# A number, so that Kubernetes can tell that it isn't root.
USER 65532:65532
EXPOSE 6380 9380
ENTRYPOINT ["/usr/bin/heatsink"]
CMD ["serve"]
