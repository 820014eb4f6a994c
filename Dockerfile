ARG BASE=python:3.13-slim-bookworm

FROM ${BASE} AS build
WORKDIR /src
COPY requirements.txt .
RUN python3 -m venv --without-pip /opt/proxy \
 && python3 -m pip --python /opt/proxy/bin/python install --no-cache-dir --no-deps \
      --only-binary :all: --requirement requirements.txt
COPY pyproject.toml README.md ./
COPY proxy proxy
RUN python3 -m pip --python /opt/proxy/bin/python install --no-cache-dir --no-deps .

FROM ${BASE}
# The base has no bytecode for the standard library, and the user below can write none.
RUN python3 -c "import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path('stdlib'), quiet=2)"
COPY --from=build /opt/proxy /opt/proxy
ENV PATH=/opt/proxy/bin:$PATH
# Numeric, so that the kubelet can verify runAsNonRoot. Any other UID works as well: the proxy
# needs no home, and writes only to --state-dir and --write-kubeconfig.
USER 65532:65532
ENTRYPOINT ["kube-discovery-proxy"]
CMD ["serve"]
