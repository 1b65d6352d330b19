name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  test:
    uses: ./.github/workflows/ci.yml

  build:
    needs: test
    strategy:
      matrix:
        # Linux is built on Debian 12, so that the programs need no newer C library than its own.
        include:
          - { target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04, container: "rust:1.95-bookworm" }
          - { target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm, container: "rust:1.95-bookworm" }
          - { target: aarch64-apple-darwin, runner: macos-15, container: "" }
          - { target: x86_64-apple-darwin, runner: macos-15-intel, container: "" }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
      - run: cargo build --release --locked -p xianyun -p xyops-mcp
      - run: scripts/pack-release "$GITHUB_REF_NAME" target/release archives
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.target }}
          path: archives/xianyun-*-${{ matrix.target }}.tar.gz
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      attestations: write
      contents: write
      id-token: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - run: sha256sum xianyun-*.tar.gz >SHA256SUMS
      - uses: actions/attest-build-provenance@v3
        with:
          subject-checksums: SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes xianyun-*.tar.gz SHA256SUMS
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
