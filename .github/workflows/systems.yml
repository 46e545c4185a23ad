name: systems

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  round-trip:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 20
    defaults:
      run:
        shell: bash
    steps:
      # Stored files and sample data must arrive byte for byte.
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install . pytest
      - run: python .ci/round_trip.py "$RUNNER_TEMP/trip"
      - run: python -m pytest -q --noconftest tests/system/test_portable.py
