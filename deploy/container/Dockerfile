# From the root of the checkout: docker build -f deploy/container/Dockerfile -t pcadist:0.1.0 .
FROM python:3.12-slim
COPY pyproject.toml README.md /src/
COPY pcadist /src/pcadist
RUN pip install --no-cache-dir "/src[all]" \
    && rm -r /src \
    && useradd --create-home --uid 10001 pcadist \
    && install -d -o pcadist /data
USER 10001
WORKDIR /data
CMD ["pcadist", "--help"]
