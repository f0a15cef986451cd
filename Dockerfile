# An image of gdsserve and gdsbench:  docker build -t gdsembed .
# They are the Python package's builds, which use a GPU if the container is given one, and else the host.
FROM golang:1.26-trixie AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv
# The container runtime mounts NVIDIA's driver but not libcufile. CUDA 12's libcufile works with later drivers too.
RUN python3 -m venv /venv && /venv/bin/pip install --no-deps --target /cufile nvidia-cufile-cu12==1.14.1.1
COPY . /src
RUN /venv/bin/pip install --no-deps /src

FROM debian:trixie-slim
# libcufile needs these libraries.
RUN apt-get update && apt-get install -y --no-install-recommends libmount1 libnuma1 libstdc++6 libudev1 && rm -rf /var/lib/apt/lists/*
COPY --from=build /cufile/nvidia/cufile/lib/ /usr/local/cuda/lib64/
COPY --from=build /cufile/*.dist-info/licenses/License.txt /usr/share/doc/libcufile/
COPY --from=build /venv/bin/gdsserve /venv/bin/gdsbench /usr/local/bin/
# GKE mounts the driver at /usr/local/nvidia/lib64, and does not tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/cuda/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["gdsserve"]
