# Builds what the channel lacks and publishes it under the nightly label. Pull requests only build.
#
# Repository variables: CHANNEL (s3://BUCKET/PREFIX or anaconda://OWNER), ROCM and TARGETS (lists),
# and RUNNER, the label of a machine with 40 GB of free disk on which bubblewrap may run.
# Secrets: those of the channel, as below.
name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  build-only:
    if: github.event_name == 'pull_request'
    runs-on: ${{ vars.RUNNER || 'ubuntu-22.04' }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make magma-rocm5.7 PROFILE=quick

  matrix:
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-22.04
    outputs:
      jobs: ${{ steps.list.outputs.jobs }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: scripts/bootstrap.sh s3
      - id: list
        env:
          CHANNEL: ${{ vars.CHANNEL }}
          ROCM: ${{ vars.ROCM || '5.7 6.4' }}
          PYTORCH_ROCM_ARCH: ${{ vars.TARGETS || 'gfx90a' }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          ANACONDA_API_TOKEN: ${{ secrets.ANACONDA_API_TOKEN }}
        run: |
          .venv/bin/rocforge matrix --rocm "$ROCM" --channel "$CHANNEL" --label nightly --json >jobs.json
          echo "jobs=$(jq --compact-output . jobs.json)" >>"$GITHUB_OUTPUT"

  publish:
    needs: matrix
    if: fromJSON(needs.matrix.outputs.jobs).include[0] != null
    name: ${{ matrix.id }}
    runs-on: ${{ vars.RUNNER || 'ubuntu-22.04' }}
    timeout-minutes: 1440
    strategy:
      fail-fast: false
      # The jobs of a matrix cannot wait for each other, so they take turns in dependency order.
      max-parallel: 1
      matrix: ${{ fromJSON(needs.matrix.outputs.jobs) }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: scripts/bootstrap.sh s3
      - env:
          WHAT: ${{ matrix.what }}
          ROCM: ${{ matrix.rocm }}
          SUPPLIER: ${{ matrix.supplier }}
          FROM: ${{ matrix.from }}
          PYTHON_VERSION: ${{ matrix.python }}
          PYTORCH_ROCM_ARCH: ${{ matrix.arch }}
          CHANNEL: ${{ vars.CHANNEL }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          ANACONDA_API_TOKEN: ${{ secrets.ANACONDA_API_TOKEN }}
        run: |
          .venv/bin/rocforge build "$WHAT" --rocm "$ROCM" --supplier "$SUPPLIER" --from "$FROM" \
            --python "$PYTHON_VERSION" --channel "$CHANNEL" --label nightly
          .venv/bin/rocforge publish output --to "$CHANNEL" --label nightly
