# A base for GPU jobs that compile kernels, as torch.compile does. PyTorch's wheels bring CUDA itself.
#   docker build -t facejob-base:cuda -f docker/cuda.Dockerfile docker
FROM python:3.12.8-slim-bookworm
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
