# Enflame. The host's driver must match the base, which carries a copy in /enflame/driver.
ARG BASE_IMAGE=registry-egc.enflame-tech.com/artifacts/torch_gcu:v2.10.0-TR3.7.107-ubuntu2204
FROM ${BASE_IMAGE}
USER root
RUN --mount=type=bind,source=docker/install.py,target=/mnt/docker/install.py \
    --mount=type=bind,source=envs,target=/mnt/envs \
    --mount=type=secret,id=pip.conf --mount=type=secret,id=cert --mount=type=secret,id=client-cert \
    python3 /mnt/docker/install.py gcu --keep torch-gcu
