# goreleaser release --clean builds the archives of a tag; add --snapshot for any other commit.
version: 2
project_name: warmpath
dist: .cache/dist

builds:
  - main: ./cmd/warmpath
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-trimpath, -buildvcs]
    ldflags:
      # Summary is the output of git describe, which the Dockerfile is given too. In a checkout
      # with no remote it is "none", and the binary then reports what the go command recorded.
      - -s -w -X github.com/warmpath/warmpath/internal/cli/command.stampedVersion={{ if ne .Summary "none" }}{{ .Summary }}{{ end }}
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - formats: [tar.gz]
    files: [LICENSE, README.md, docs/*, bench/results/contest.svg]

checksum:
  name_template: checksums.txt

release:
  disable: true
