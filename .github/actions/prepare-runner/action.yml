name: Prepare a runner for building
description: >-
  Installs rocforge. On a hosted runner, also frees disk space, allows the sandbox, restores the
  compiler cache, and sets OBJECTS_KEY to the key under which to save it.

inputs:
  job:
    description: Names the compiler cache.
    required: true

runs:
  using: composite
  steps:
    - if: runner.environment == 'github-hosted'
      shell: bash
      env:
        JOB: ${{ inputs.job }}
      run: |
        sudo rm -rf /usr/local/lib/android /usr/share/dotnet
        # Ubuntu 24.04 otherwise refuses bubblewrap to ordinary users.
        sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
        # A cache's key may hold no comma.
        prefix=ccache-${JOB//,/_}-
        echo "OBJECTS_KEY_PREFIX=$prefix" >>"$GITHUB_ENV"
        echo "OBJECTS_KEY=$prefix$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT" >>"$GITHUB_ENV"
    - if: runner.environment == 'github-hosted'
      uses: actions/cache/restore@v4
      with:
        # Without the second file, rocforge would take the restored folder for a user's.
        path: |
          ~/.cache/rocforge/ccache
          ~/.cache/rocforge/rocforge-cache.json
        key: ${{ env.OBJECTS_KEY }}
        restore-keys: ${{ env.OBJECTS_KEY_PREFIX }}
    - shell: bash
      run: scripts/bootstrap.sh s3
