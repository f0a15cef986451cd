# An image of gdsserve and gdsbench:  docker build -t gdsembed .
# They are the Python package's builds, which use a GPU if the container is given one, and else the host.
FROM golang:1.26-trixie AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv
COPY . /src
RUN python3 -m venv /venv && /venv/bin/pip install --no-deps /src

FROM debian:trixie-slim
COPY --from=build /venv/bin/gdsserve /venv/bin/gdsbench /usr/local/bin/
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["gdsserve"]
