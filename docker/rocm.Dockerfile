# AMD.
ARG BASE_IMAGE=rocm/pytorch:rocm7.2.4_ubuntu24.04_py3.12_pytorch_release_2.10.0
FROM ${BASE_IMAGE}
USER root
RUN --mount=type=bind,source=docker/install.py,target=/mnt/docker/install.py \
    --mount=type=bind,source=envs,target=/mnt/envs \
    --mount=type=secret,id=pip.conf --mount=type=secret,id=cert --mount=type=secret,id=client-cert \
    python3 /mnt/docker/install.py rocm
