{{- $part := list . "vllm" -}}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "antiphon.metadata" $part | nindent 2 }}
spec:
  serviceName: {{ .Release.Name }}-vllm
  replicas: {{ .Values.vllm.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "antiphon.labels" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "antiphon.labels" $part | nindent 8 }}
    spec:
      {{- include "antiphon.pod" (list . 2000) | nindent 6 }}
      containers:
        - name: vllm
          image: {{ .Values.vllm.image }}
          args:
            - {{ .Values.vllm.model | quote }}
            - --port=8002
            - --enable-prefix-caching
            - --scheduling-policy=priority
            - --enable-auto-tool-choice
            {{- range .Values.vllm.args }}
            - {{ quote . }}
            {{- end }}
          {{- include "antiphon.unprivileged" . | nindent 10 }}
          env:
            - { name: VLLM_NO_USAGE_STATS, value: "1" }
            - { name: HF_HUB_DISABLE_TELEMETRY, value: "1" }
            - name: VLLM_API_KEY
              {{- include "antiphon.secret" (list . "model-key") | nindent 14 }}
          startupProbe:
            httpGet: { path: /health, port: 8002 }
            failureThreshold: 360
          livenessProbe:
            httpGet: { path: /health, port: 8002 }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /health, port: 8002 }
            timeoutSeconds: 5
          resources: {{ toJson .Values.vllm.resources }}
          volumeMounts:
            - { name: cache, mountPath: /home/vllm/.cache }
            - { name: shared-memory, mountPath: /dev/shm }
      volumes:
        - { name: shared-memory, emptyDir: { medium: Memory, sizeLimit: 2Gi } }
  volumeClaimTemplates:
    - metadata: { name: cache }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: {{ .Values.vllm.storage }} }
---
{{ include "antiphon.service" (list . "vllm" 8002) }}
  sessionAffinity: ClientIP # so that a call's turns find their prefix cached
