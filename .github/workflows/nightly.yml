# Builds whatever has changed, publishes it under the nightly label, and expires old builds.
# Setting the repository variable CHANNEL switches it on. docs/automation.md lists the others.
name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly

env:
  CHANNEL: ${{ vars.CHANNEL }}
  AWS_ENDPOINT_URL: ${{ vars.S3_ENDPOINT }}
  AWS_DEFAULT_REGION: ${{ vars.S3_REGION || 'us-east-1' }}

jobs:
  matrix:
    if: vars.CHANNEL != ''
    runs-on: ubuntu-24.04
    outputs:
      jobs: ${{ steps.list.outputs.jobs }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: scripts/bootstrap.sh s3
      - name: List the jobs whose inputs have changed
        id: list
        env:
          # Each line holds the arguments of one `rocforge matrix`.
          BUILDS: ${{ vars.BUILDS }}
          DEFAULT_BUILDS: |
            magma --rocm 5.7 --arch gfx90a
            magma miopen --rocm 6.4 --arch gfx1100 --from binary
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          ANACONDA_API_TOKEN: ${{ secrets.ANACONDA_API_TOKEN }}
        shell: bash
        run: |
          jobs=$(
            sed 's/#.*//; s/[[:space:]]*$//' <<<"${BUILDS:-$DEFAULT_BUILDS}" |
              xargs -L 1 .venv/bin/rocforge matrix --channel "$CHANNEL" --label nightly --json |
              jq --compact-output --slurp '{include: map(.include[])}'
          )
          echo "jobs=$jobs" >>"$GITHUB_OUTPUT"

  publish:
    needs: matrix
    if: fromJSON(needs.matrix.outputs.jobs).include[0] != null
    name: ${{ matrix.id }}
    runs-on: ${{ vars.RUNNER || 'ubuntu-24.04' }}
    # A hosted runner stops a job after six hours, whatever this says.
    timeout-minutes: 1440
    strategy:
      fail-fast: false
      # The jobs of a matrix cannot wait for each other, so they take turns in dependency order.
      max-parallel: 1
      matrix: ${{ fromJSON(needs.matrix.outputs.jobs) }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare-runner
        with:
          job: ${{ matrix.id }}-${{ matrix.arch }}
      - name: Build and publish
        env:
          ARGUMENTS: ${{ toJSON(matrix.arguments) }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          ANACONDA_API_TOKEN: ${{ secrets.ANACONDA_API_TOKEN }}
        shell: bash
        run: |
          mapfile -t arguments < <(jq --raw-output '.[]' <<<"$ARGUMENTS")
          .venv/bin/rocforge build "${arguments[@]}" --channel "$CHANNEL" --label nightly
          .venv/bin/rocforge publish output --to "$CHANNEL" --label nightly --allow-quick
      # The objects of a build that failed or ran out of time help the next one most.
      - if: always() && env.OBJECTS_KEY != ''
        uses: actions/cache/save@v4
        with:
          path: |
            ~/.cache/rocforge/ccache
            ~/.cache/rocforge/rocforge-cache.json
          key: ${{ env.OBJECTS_KEY }}

  expire:
    needs: [matrix, publish]
    if: ${{ !cancelled() && needs.matrix.result == 'success' }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: scripts/bootstrap.sh s3
      - name: Expire old builds
        env:
          KEEP: ${{ vars.KEEP || 14 }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          ANACONDA_API_TOKEN: ${{ secrets.ANACONDA_API_TOKEN }}
        shell: bash
        run: .venv/bin/rocforge expire "$CHANNEL" --keep "$KEEP"
