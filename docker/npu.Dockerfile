# Huawei Ascend. The base's tag names the chip: 910b, a3, 950 or 310p.
ARG BASE_IMAGE=quay.io/ascend/torch-npu:2.12.0-cann9.1.0-910b-ubuntu22.04-py3.12
FROM ${BASE_IMAGE}
USER root
RUN --mount=type=bind,source=docker/install.py,target=/mnt/docker/install.py \
    --mount=type=bind,source=envs,target=/mnt/envs \
    --mount=type=secret,id=pip.conf --mount=type=secret,id=cert --mount=type=secret,id=client-cert \
    python3 /mnt/docker/install.py npu --keep torch-npu
