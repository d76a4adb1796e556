# docker compose up                  on the CPU
# docker compose --profile gpu up    with vLLM, and Whisper on CUDA
# docs/deployment.md explains the variables, and the files in deploy/compose that add PostgreSQL, TURN and TLS.
name: antiphon

x-environment: &environment
  ANTIPHON_HOST: 0.0.0.0
  ANTIPHON_WEBRTC__PORTS: "[40000, 40127]"
  ANTIPHON_WEBRTC__ADVERTISE: '["${PUBLIC_IP:-127.0.0.1}"]'

x-server: &server
  build: .
  image: antiphon:0.1.0
  restart: unless-stopped
  stop_grace_period: 60s
  ports:
    - ${LISTEN_IP:-127.0.0.1}:8000:8000
    - 40000-40127:40000-40127/udp
  volumes:
    - data:/data
    - models:/models
  networks:
    default:
      aliases: [server]
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/healthz')"]
    start_period: 30m

services:
  antiphon:
    <<: *server
    profiles: ["", cpu]
    command: [serve]
    environment: *environment

  antiphon-gpu:
    <<: *server
    profiles: [gpu]
    command: [serve, --config, /etc/antiphon/gpu.toml]
    depends_on: [vllm, whisper]
    environment:
      <<: *environment
      ANTIPHON_ASR__BASE_URL: http://whisper:8001/v1
      ANTIPHON_TALKER__BASE_URL: http://vllm:8002/v1
      ANTIPHON_REASONER__BASE_URL: http://vllm:8002/v1
      ANTIPHON_TALKER__MODEL: &model ${MODEL:-Qwen/Qwen3-30B-A3B-Instruct-2507-FP8}
      ANTIPHON_REASONER__MODEL: *model

  whisper:
    profiles: [gpu]
    build:
      context: .
      args:
        EXTRAS: cuda
    image: antiphon:0.1.0-cuda
    command: [models, serve, --config, /etc/antiphon/gpu.toml, --host, 0.0.0.0, --private-network]
    restart: unless-stopped
    volumes:
      - models:/models
    deploy: &gpu
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8001/readyz')"]
      start_period: 30m

  vllm:
    profiles: [gpu]
    image: vllm/vllm-openai:v0.36.0
    user: "2000:0"
    command:
      - *model
      - --port=8002
      - --gpu-memory-utilization=${VLLM_SHARE:-0.85}
      - --max-model-len=16384
      - --enable-prefix-caching
      - --scheduling-policy=priority
      - --enable-auto-tool-choice
      - --tool-call-parser=hermes
    environment:
      VLLM_NO_USAGE_STATS: "1"
      HF_HUB_DISABLE_TELEMETRY: "1"
    restart: unless-stopped
    shm_size: 2gb
    volumes:
      - vllm:/home/vllm
    deploy: *gpu
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8002/health')"]
      start_period: 60m

volumes:
  data:
  models:
  vllm:
