{{- if .Values.autoscaling.enabled }}
{{- $part := list . "media" -}}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "antiphon.metadata" $part | nindent 2 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: {{ .Release.Name }}-media }
  minReplicas: {{ .Values.media.replicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: { name: antiphon_calls_in_progress }
        target:
          type: AverageValue
          averageValue: {{ mulf .Values.media.maxCalls .Values.autoscaling.occupiedShare | ceil | quote }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "antiphon.metadata" $part | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "antiphon.labels" $part | nindent 6 }}
  podMetricsEndpoints:
    - port: cluster
      interval: 10s
      authorization:
        credentials: { name: {{ .Values.secret }}, key: metrics-key }
{{- end }}
