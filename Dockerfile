FROM python:3.14.8-slim-bookworm

# Add cuda for the image that runs Whisper on a GPU.
ARG EXTRAS=otel,phone,postgres
COPY pyproject.toml README.md LICENSE /source/
COPY antiphon /source/antiphon
RUN python3.14 -m venv /opt/antiphon && /opt/antiphon/bin/pip install --no-cache-dir "/source[${EXTRAS}]"
RUN useradd --uid 1000 --create-home antiphon && install -d -o antiphon -m 700 /data /models
COPY configs /etc/antiphon

ENV PATH=/opt/antiphon/bin:$PATH ANTIPHON_DATA_DIR=/data ANTIPHON_MODELS_DIR=/models HF_HOME=/models/downloads
USER 1000
WORKDIR /home/antiphon
VOLUME /data /models
EXPOSE 8000
ENTRYPOINT ["antiphon"]
CMD ["serve", "--host", "0.0.0.0"]
