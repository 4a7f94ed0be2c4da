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
# The engine is compiled now, for any x86 processor with AVX2. For Arm, pass --build-arg CPU=generic.
ARG CPU=x86-64-v3
ENV PATH=/opt/daskholdout/bin:$PATH HOME=/tmp NUMBA_CPU_NAME=$CPU NUMBA_CPU_FEATURES="" NUMBA_CACHE_DIR=/tmp/numba
RUN NUMBA_CACHE_DIR=/opt/numba python -m daskholdout._engine.precompile
USER 10001:10001
WORKDIR /data
EXPOSE 8750
# Numba reads only a cache that it could write to, and all but /tmp may be read-only.
ENTRYPOINT ["sh", "-ec", "cp -rT /opt/numba $NUMBA_CACHE_DIR; exec \"$@\"", "daskholdout"]
CMD ["daskholdout", "serve", "/data/study", "--host", "0.0.0.0"]
