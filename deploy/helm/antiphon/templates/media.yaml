{{- $part := list . "media" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "antiphon.metadata" $part | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.media.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: { maxUnavailable: 1 }
  selector:
    matchLabels: {{- include "antiphon.labels" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "antiphon.labels" $part | nindent 8 }}
    spec:
      {{- include "antiphon.pod" (list . 1000) | nindent 6 }}
      hostNetwork: {{ .Values.media.hostNetwork }}
      dnsPolicy: {{ ternary "ClusterFirstWithHostNet" "ClusterFirst" .Values.media.hostNetwork }}
      nodeSelector: {{ toJson .Values.media.nodeSelector }}
      # After the notice, side effects get 30 s to finish and the ledger 10 s to be written.
      terminationGracePeriodSeconds: {{ add .Values.media.drainSeconds 60 }}
      containers:
        - name: antiphon
          image: {{ required "image: expected where you pushed Antiphon's image" .Values.image }}
          args: [serve, --config, /etc/antiphon/cluster.toml{{ if .Values.media.agentConfigMap }}, /agent/agent.py{{ end }}]
          {{- include "antiphon.unprivileged" . | nindent 10 }}
          ports:
            - { name: http, containerPort: 8000 }
            - { name: cluster, containerPort: 8100 }
          envFrom: {{ toJson .Values.media.envFrom }}
          env:
            {{- include "antiphon.store" . | nindent 12 }}
            - name: ANTIPHON_CLUSTER__ADDRESS
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
            {{- range list "ASR" "TALKER" "REASONER" }}
            - name: ANTIPHON_{{ . }}__API_KEY
              {{- include "antiphon.secret" (list $ "model-key") | nindent 14 }}
            {{- end }}
            {{- $vllm := printf "http://%s-vllm:8002/v1" .Release.Name }}
            {{- $own := dict
              "ANTIPHON_ASR__BASE_URL" (printf "http://%s-whisper:8001/v1" .Release.Name)
              "ANTIPHON_TALKER__BASE_URL" $vllm "ANTIPHON_TALKER__MODEL" .Values.vllm.model
              "ANTIPHON_REASONER__BASE_URL" $vllm "ANTIPHON_REASONER__MODEL" .Values.vllm.model
              "ANTIPHON_MAX_CALLS" .Values.media.maxCalls "ANTIPHON_SHUTDOWN_NOTICE_S" .Values.media.drainSeconds }}
            {{- range $name, $value := mergeOverwrite $own .Values.media.env }}
            - { name: {{ $name }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }} }
            {{- end }}
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 2
          resources: {{ toJson .Values.media.resources }}
          volumeMounts:
            - { name: models, mountPath: /models }
            {{- if .Values.media.agentConfigMap }}
            - { name: agent, mountPath: /agent }
            {{- end }}
      volumes:
        {{- include "antiphon.models" . | nindent 8 }}
        {{- with .Values.media.agentConfigMap }}
        - { name: agent, configMap: { name: {{ . }} } }
        {{- end }}
---
{{ include "antiphon.service" (list . "media" 8000) }}
---
# For the console, reports and hang-ups, which must work when every node is full.
apiVersion: v1
kind: Service
metadata: {{- include "antiphon.metadata" (list . "control") | nindent 2 }}
spec:
  publishNotReadyAddresses: true
  selector: {{- include "antiphon.labels" $part | nindent 4 }}
  ports:
    - port: 8000
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "antiphon.metadata" $part | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "antiphon.labels" $part | nindent 6 }}
