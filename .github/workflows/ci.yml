name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

env:
  # The derive's expected errors are worded by this compiler.
  RUSTUP_TOOLCHAIN: 1.95.0
  # Nothing is built twice, and a runner has little disk.
  CARGO_INCREMENTAL: 0

jobs:
  everything:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      # For actionlint, and for the packages of the test images.
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
          micromamba-binary-path: ${{ runner.temp }}/micromamba-bin/micromamba
      - run: echo "$RUNNER_TEMP/micromamba-bin" >>"$GITHUB_PATH"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      # The tests run copies of xianyun as ordinary users, from paths that no AppArmor profile names.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      # Pods and network namespaces need root.
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" scripts/test

  # macOS has no node and no pinned programs, so this compiles everything and runs no cluster.
  macos:
    runs-on: macos-15
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy
      - run: cargo clippy --locked -p xianyun --all-targets -- -D warnings
      - run: cargo run --locked --bin xianyun -- --config examples/shop/xianyun.yaml config validate

  library:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo test --locked -p xianyun-mcp -p xianyun-mcp-macros -p xianyun-mcp-tests
