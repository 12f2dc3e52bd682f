# The CPU's tests on real machines. This workflow has never run: see docs/platforms.md.
name: platforms

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  cpu:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, windows-2025, ubuntu-24.04, ubuntu-24.04-arm]
        python: ["3.11", "3.15"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    env:
      LANEWISE_TEST_ARCHS: cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install ".[gui,linalg,mesh]" ipython pytest pytest-xdist rtree
      - run: lanewise doctor
      - run: lanewise example sparse_mpm
      - run: python -m pytest -q -rfEs --numprocesses=logical --dist=worksteal
