name: test

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    # On Windows too: PowerShell would pass over a failure on any line but the last.
    shell: bash

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-latest, windows-latest]
        python: ["3.11"]
        include:
          - { os: ubuntu-24.04, python: "3.x" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}

      - name: Install bubblewrap and the tools that the tests run
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update -qq
          sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq \
            bubblewrap libseccomp2 apparmor-profiles make git gcc nodejs default-jre-headless zsh \
            ripgrep perl ruby pkg-config curl
          npm install --global --ignore-scripts @modelcontextprotocol/server-filesystem \
            @google/gemini-cli@0.72.0

      # Ubuntu 24.04 restricts user namespaces. This is the remedy that fumehood tells users to
      # apply, and it leaves the restriction on for every other program.
      - name: Give bubblewrap its AppArmor profile
        if: runner.os == 'Linux'
        run: |
          sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/
          sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict

      - name: Install fumehood
        id: install
        run: |
          python -m venv .venv
          folder=$([ "$RUNNER_OS" = Windows ] && echo Scripts || echo bin)
          ".venv/$folder/python" -m pip install --editable '.[dev]'
          # A child cannot write Python's cache, and would compile its modules on every call.
          python -m compileall -q executor profiles workspace
          python -c "import os; print(os.path.abspath('.venv/$folder'))" >> "$GITHUB_PATH"

      - name: Probe what this machine enforces
        run: fumehood doctor --json | tee "doctor-$RUNNER_OS.json"

      # That profile allows no fork server and no new mounts, which other tests are about.
      - name: Test under that profile, and then lift the restriction
        if: runner.os == 'Linux'
        run: |
          pytest -n auto --plain tests/conformance/test_filesystem.py
          sudo apparmor_parser -R /etc/apparmor.d/bwrap-userns-restrict
          sudo rm /etc/apparmor.d/bwrap-userns-restrict
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0

      - name: Run the tests
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: pytest -n auto

      # A failing report is the one most worth reading.
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() && matrix.python == '3.11' && steps.install.outcome == 'success' }}
        with:
          name: doctor-${{ runner.os }}
          path: doctor-*.json

  platforms:
    runs-on: ubuntu-24.04
    # Debian 12 has the old bubblewrap. Docker's default profile would forbid the sandbox's mounts.
    container:
      image: debian:12
      options: --init --privileged --shm-size 4g
    timeout-minutes: 90
    steps:
      # Without git, the checkout would be no repository.
      - name: Install the tools that the tests run
        run: |
          apt-get update -qq
          DEBIAN_FRONTEND=noninteractive apt-get install -y -qq \
            make git gcc nodejs npm default-jre-headless zsh ripgrep perl ruby pkg-config curl \
            procps python3-dev python3-venv
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Test on other Pythons, an old bubblewrap, Wine and Ray
        run: make --keep-going test-thorough test-platforms

  compare:
    needs: test
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v5
        with:
          pattern: doctor-*
          merge-multiple: true
      - name: Put the machines side by side
        run: |
          python -m pip install .
          # A doctor that crashed left an empty file.
          find . -maxdepth 1 -name 'doctor-*.json' -empty -delete
          fumehood compare doctor-*.json --format markdown >> "$GITHUB_STEP_SUMMARY"
