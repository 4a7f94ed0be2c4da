# One image for the coordinator, the scheduler and the workers, which must share a version.
# From the repository's root: docker build -f deploy/Dockerfile -t daskholdout .
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/daskholdout && /opt/daskholdout/bin/pip install --no-cache-dir "/source[server,onnx]"

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --no-create-home daskholdout \
    && install -d -o daskholdout -g daskholdout -m 700 /data
COPY --from=build /opt/daskholdout /opt/daskholdout
COPY deploy/dask.yaml /etc/daskholdout/dask.yaml
# Caches go to /tmp, so that the rest can be read-only.
ENV PATH=/opt/daskholdout/bin:$PATH HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba
USER 10001:10001
WORKDIR /data
EXPOSE 8750
CMD ["daskholdout", "serve", "/data/study", "--host", "0.0.0.0"]
