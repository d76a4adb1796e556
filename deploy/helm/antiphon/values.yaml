# Required: where you pushed the two images that the Dockerfile builds.
image: ""
cudaImage: ""
imagePullSecrets: []

# Required: a Secret with the keys postgres-password and model-key, and, for autoscaling, metrics-key.
secret: ""

media:
  # Callers reach each node's UDP ports directly, so one runs on each machine.
  # Without this, WebRTC needs webrtc.turn; WebSocket calls work either way.
  hostNetwork: true
  # Names of ANTIPHON_* variables to values, and whole Secrets of them, over configs/cluster.toml.
  env: {}
  envFrom: []
  # A ConfigMap that holds agent.py. Without one, the built-in assistant.
  agentConfigMap: ""
  # A claim that holds what 'antiphon models pull' made. Without one, each pod downloads its models.
  modelsClaim: ""
  maxCalls: 20
  drainSeconds: 600
  replicas: 2
  resources:
    requests: { cpu: "4", memory: 2Gi }
  nodeSelector: {}

# Needs the Prometheus Operator, and an adapter that serves antiphon_calls_in_progress as a custom metric.
autoscaling:
  enabled: false
  maxReplicas: 10
  occupiedShare: 0.6

vllm:
  image: vllm/vllm-openai:v0.36.0
  model: Qwen/Qwen3-30B-A3B-Instruct-2507-FP8
  args: [--max-model-len=16384, --tool-call-parser=hermes]
  replicas: 1
  storage: 100Gi
  resources:
    limits: { nvidia.com/gpu: 1 }

whisper:
  replicas: 1
  resources:
    limits: { nvidia.com/gpu: 1 }

postgres:
  # A server of your own, such as postgresql://antiphon@db.example/antiphon, in place of the chart's.
  url: ""
  image: postgres:17.6-bookworm
  storage: 50Gi
