from setuptools import find_packages, setup

setup(name="moons", version="0.1", package_dir={"": "src"}, packages=find_packages("src"))
