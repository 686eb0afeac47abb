# conda env create --file environment.yml && conda activate hsibench
name: hsibench
channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
  # The packages come from pip, at the versions that the tests ran on. mamba-ssm is the extra
  # `.[mamba]`, left out because it needs a CUDA compiler and no method requires it.
  - pip:
      - --constraint constraints.txt
      - --editable .
