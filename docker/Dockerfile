ARG BASE=python:3.14-slim-bookworm

FROM ${BASE} AS build
# cpu or cuda. PyPI has torch's CUDA build, which is also the fallback for the CPU build's index.
ARG DEVICE=cpu
ARG TORCH_INDEX_URL=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1 PATH=/opt/clpd/bin:$PATH
WORKDIR /src
COPY docker/constraints.txt ./
RUN python -m venv /opt/clpd \
 && if [ "$DEVICE" = cuda ] || [ -z "$TORCH_INDEX_URL" ] \
    || ! pip install --retries 1 --timeout 10 --no-deps --index-url "$TORCH_INDEX_URL" --constraint constraints.txt torch; then \
      echo "Installing torch's CUDA build from PyPI, which adds about 5.5 GB to the image."; \
    fi \
 && pip install --constraint constraints.txt torch
COPY pyproject.toml README.md LICENSE ./
COPY service service
COPY model_store/clpd-nano model_store/clpd-nano
ARG EXTRAS=parquet,postgres,torch
RUN pip install --constraint constraints.txt ".[$EXTRAS]"

FROM ${BASE}
COPY --from=build /opt/clpd /opt/clpd
RUN install -d -o 10001 -g 10001 -m 700 /data
ENV PATH=/opt/clpd/bin:$PATH CLPD_HOST=0.0.0.0 CLPD_DATA_DIRECTORY=/data PYTHONDONTWRITEBYTECODE=1
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=3s --start-period=30s \
  CMD ["python", "-I", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ.get('CLPD_PORT') or 8000)); c.request('GET', '/health'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["clpd"]
CMD ["serve"]
