name: digits
channels:
  - conda-forge
dependencies:
  - python=3.12
  - scikit-learn
  - pip
  - pip:
      - jsonlines
variables:
  EPOCHS: "15"
