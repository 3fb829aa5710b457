# The full large-tensor suite. See docs/nightly.md.
name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  cases:
    # A standard runner has too little memory for many cases, which then skip and say so. Name one
    # with 24 GiB of memory and 75 GiB of disk in the repository's variable NIGHTLY_RUNNER.
    runs-on: ${{ vars.NIGHTLY_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 330
    strategy:
      fail-fast: false
      matrix:
        piece: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make nightly ARGS="--piece ${{ matrix.piece }}/${{ strategy.job-total }}"
      - if: always()
        run: cat build/nightly/results.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: nightly-${{ matrix.piece }}
          path: build/nightly/
