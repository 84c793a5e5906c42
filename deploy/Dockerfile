# From the repository's root: docker build --file deploy/Dockerfile --tag stream-tsc .

# The full image has a compiler, for dependencies that have no wheel for this platform.
FROM python:3.14-trixie AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY stream_tsc stream_tsc
COPY connectors connectors
RUN python -m venv /opt/stream-tsc && /opt/stream-tsc/bin/pip install --no-cache-dir .

FROM python:3.14-slim-trixie
COPY --from=build /opt/stream-tsc /opt/stream-tsc
# World-writable, since some platforms assign the user id. A new volume inherits the mode.
RUN install --directory --mode 1777 /var/cache/stream-tsc /data
# Kernels are compiled for the processor they run on, so they cannot be built into the image.
ENV NUMBA_CACHE_DIR=/var/cache/stream-tsc/kernels \
    TMPDIR=/var/cache/stream-tsc \
    PATH=/opt/stream-tsc/bin:$PATH \
    STREAM_TSC_METRICS_HOST=0.0.0.0
VOLUME ["/var/cache/stream-tsc"]
WORKDIR /data
USER 10001:10001
EXPOSE 9464
ENTRYPOINT ["stream-tsc"]
CMD ["run"]
