# A base for CPU jobs: PyTorch comes from its CPU index, without the CUDA libraries.
#   docker build -t facejob-base:cpu -f docker/cpu.Dockerfile docker
FROM python:3.12.8-slim-bookworm
ENV UV_TORCH_BACKEND=cpu
