package:
  name: conda-amdgpu
  version: 0.1.0

source:
  path: .

build:
  number: 0
  noarch: python
  script: {{ PYTHON }} -m pip install . --no-deps --no-build-isolation -vv

requirements:
  host:
    - python >=3.9
    - hatchling
    - pip
  run:
    - python >=3.9
    - conda >=24.1
    - pluggy >=1.1

test:
  commands:
    - CONDA_OVERRIDE_AMDGPU=0 CONDA_OVERRIDE_AMDGPU_ARCH=9.0.10 python -m conda info | grep __amdgpu_arch=9.0.10

about:
  summary: The virtual packages __amdgpu and __amdgpu_arch for conda
  description: |
    Tells conda's solver which AMD GPU the machine has, so that it picks the packages made for
    that GPU. Install it in the base environment, beside conda.
  license: BSD-3-Clause
  license_file: ../../LICENSE
