# docs/container.md has the service that runs this image.
ARG PYTHON_IMAGE=python:3.15-slim
ARG DOCKER_IMAGE=docker:28-cli

FROM ${DOCKER_IMAGE} AS docker

FROM ${PYTHON_IMAGE}
# `deploy` has Compose read the stack's files.
COPY --from=docker /usr/local/bin/docker /usr/local/bin/
COPY --from=docker /usr/local/libexec/docker/cli-plugins/docker-compose /usr/local/libexec/docker/cli-plugins/

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
# The dependencies come first, so that a new version of the scaler can reuse their layer.
COPY pyproject.toml /src/
RUN python3 -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
    </src/pyproject.toml >/src/requirements.txt && pip install --requirement /src/requirements.txt
COPY README.md LICENSE /src/
COPY supervisor /src/supervisor
RUN pip install --no-deps /src

# By the title others know a scaler's container, and by the variable it knows that it is one.
LABEL org.opencontainers.image.title=n8n-scaler org.opencontainers.image.licenses=MIT
ENV N8N_SCALER_IN_CONTAINER=1 PYTHONUNBUFFERED=1
HEALTHCHECK --interval=30s --timeout=20s --start-period=5m --retries=2 \
    CMD ["python3", "-Pm", "n8n_scaler.control.health"]
ENTRYPOINT ["n8n-scaler"]
CMD ["run", "--wait"]
