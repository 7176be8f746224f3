# docker build --build-arg VERSION="$(git describe --tags --always)" -t warmpath .

FROM --platform=$BUILDPLATFORM golang:1.27.3 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X github.com/warmpath/warmpath/internal/cli/command.stampedVersion=$VERSION" -o /out/warmpath ./cmd/warmpath
# Group 0 may write too, for clusters that run a container under a random user id.
RUN install -d -m 0775 /out/writable/cache && install -d -m 1777 /out/writable/tmp

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build --chown=65532:0 /out/writable/ /
COPY --from=build /out/warmpath /usr/local/bin/
COPY LICENSE /usr/share/doc/warmpath/
# Tokenizers fetched from the Hugging Face hub are kept under /cache.
ENV HOME=/cache XDG_CACHE_HOME=/cache HF_HOME=/cache/huggingface
USER 65532:65532
EXPOSE 30000 29000
ENTRYPOINT ["/usr/local/bin/warmpath"]
