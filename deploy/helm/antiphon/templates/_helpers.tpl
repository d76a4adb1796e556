{{/* Each takes a list of the chart's context and a name. */}}
{{- define "antiphon.labels" -}}
app.kubernetes.io/name: antiphon
app.kubernetes.io/instance: {{ (first .).Release.Name }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "antiphon.metadata" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
labels: {{- include "antiphon.labels" . | nindent 2 }}
{{- end }}

{{- define "antiphon.secret" -}}
valueFrom:
  secretKeyRef:
    name: {{ required "secret: expected the name of a Secret" (first .).Values.secret }}
    key: {{ last . }}
{{- end }}

{{/* Takes the context and a user's id. */}}
{{- define "antiphon.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson (first .).Values.imagePullSecrets }}
securityContext:
  runAsNonRoot: true
  runAsUser: {{ last . }}
  fsGroup: {{ last . }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
{{- end }}

{{- define "antiphon.unprivileged" -}}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: { drop: [ALL] }
{{- end }}

{{- define "antiphon.store" -}}
- name: ANTIPHON_STORE__URL
  value: {{ .Values.postgres.url | default (printf "postgresql://antiphon@%s-postgres/antiphon" .Release.Name) | quote }}
- name: PGPASSWORD
  {{- include "antiphon.secret" (list . "postgres-password") | nindent 2 }}
{{- end }}

{{- define "antiphon.models" -}}
- name: models
  {{- with .Values.media.modelsClaim }}
  persistentVolumeClaim: { claimName: {{ . }}, readOnly: true }
  {{- else }}
  emptyDir: {}
  {{- end }}
{{- end }}

{{/* Takes the context, a component and its port. */}}
{{- define "antiphon.service" -}}
{{- $part := slice . 0 2 -}}
apiVersion: v1
kind: Service
metadata: {{- include "antiphon.metadata" $part | nindent 2 }}
spec:
  selector: {{- include "antiphon.labels" $part | nindent 4 }}
  ports:
    - port: {{ last . }}
{{- end }}
