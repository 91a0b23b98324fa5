# Hygon. The host's /opt/hyhal is mounted at run time.
ARG BASE_IMAGE=harbor.sourcefind.cn:5443/dcu/admin/base/pytorch:2.7.1-ubuntu22.04-dtk26.04-py3.11
FROM ${BASE_IMAGE}
USER root
RUN --mount=type=bind,source=docker/install.py,target=/mnt/docker/install.py \
    --mount=type=bind,source=envs,target=/mnt/envs \
    --mount=type=secret,id=pip.conf --mount=type=secret,id=cert --mount=type=secret,id=client-cert \
    python3 /mnt/docker/install.py dcu
