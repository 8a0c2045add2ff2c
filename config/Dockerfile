# From the project's root: docker build -f config/Dockerfile -t gitsync .
FROM python:3.11-slim AS build
COPY pyproject.toml constraints.txt README.md /src/
COPY gitsync /src/gitsync
COPY examples/demo /src/examples/demo
RUN python -m venv /opt/gitsync \
 && /opt/gitsync/bin/pip install --no-cache-dir --constraint /src/constraints.txt /src
# helm, sops and kustomize are conda-forge's builds, as in the tests.
RUN pip install --no-cache-dir --constraint /src/constraints.txt py-rattler \
 && GITSYNC_TOOLS_DIR=/tools PYTHONPATH=/src python -c \
    "from gitsync.sandbox.tools import bundle; bundle('image', ('kubernetes-helm>=4,<5', 'go-sops', 'kustomize>=5'))"

FROM python:3.11-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates git openssh-client tini \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 65532 --user-group --create-home gitsync
COPY --from=build /tools/image/bin/helm /tools/image/bin/sops /tools/image/bin/kustomize /usr/local/bin/
COPY --from=build /opt/gitsync /opt/gitsync
ENV PATH=/opt/gitsync/bin:$PATH
USER 65532:65532
ENTRYPOINT ["tini", "--", "gitsync"]
CMD ["run"]
