{{- $part := list . "whisper" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "antiphon.metadata" $part | nindent 2 }}
spec:
  replicas: {{ .Values.whisper.replicas }}
  strategy:
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 } # there may be no spare GPU
  selector:
    matchLabels: {{- include "antiphon.labels" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "antiphon.labels" $part | nindent 8 }}
    spec:
      {{- include "antiphon.pod" (list . 1000) | nindent 6 }}
      containers:
        - name: whisper
          image: {{ required "cudaImage: expected where you pushed the CUDA image" .Values.cudaImage }}
          args: [models, serve, --config, /etc/antiphon/cluster.toml, --host, 0.0.0.0]
          {{- include "antiphon.unprivileged" . | nindent 10 }}
          env:
            - name: ANTIPHON_ASR__API_KEY
              {{- include "antiphon.secret" (list . "model-key") | nindent 14 }}
            {{- range $name, $value := pick .Values.media.env "ANTIPHON_ASR__MODEL" "ANTIPHON_ASR__VOCABULARY" }}
            - { name: {{ $name }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }} }
            {{- end }}
          startupProbe:
            httpGet: { path: /readyz, port: 8001 }
            timeoutSeconds: 5
            failureThreshold: 180
          livenessProbe:
            httpGet: { path: /readyz, port: 8001 }
            timeoutSeconds: 5
          resources: {{ toJson .Values.whisper.resources }}
          volumeMounts:
            - { name: models, mountPath: /models }
      volumes: {{- include "antiphon.models" . | nindent 8 }}
---
{{ include "antiphon.service" (list . "whisper" 8001) }}
