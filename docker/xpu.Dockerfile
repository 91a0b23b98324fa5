# Intel. For a Flex 170, the base is intel/intel-extension-for-pytorch:2.6.10-xpu.
ARG BASE_IMAGE=intel/pytorch:xpu-2.11.0-ubuntu24.04
FROM ${BASE_IMAGE}
USER root
RUN --mount=type=bind,source=docker/install.py,target=/mnt/docker/install.py \
    --mount=type=bind,source=envs,target=/mnt/envs \
    --mount=type=secret,id=pip.conf --mount=type=secret,id=cert --mount=type=secret,id=client-cert \
    python3 /mnt/docker/install.py xpu
