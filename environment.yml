# A bench PC: hwloop with UHD, which pip cannot install. From the top of a checkout:
#
#     conda env create -f environment.yml
#     conda activate hwloop
#     uhd_images_downloader
name: hwloop
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - uhd=4.10
  - numpy>=2
  # pip's torch loads the system's C++ library, which can be too old for UHD. For a GPU, write pytorch-gpu.
  - pytorch-cpu>=2.5,<3
  - pip
  - pip:
      - .
