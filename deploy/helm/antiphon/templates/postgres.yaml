{{- if not .Values.postgres.url }}
{{- $part := list . "postgres" -}}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "antiphon.metadata" $part | nindent 2 }}
spec:
  serviceName: {{ .Release.Name }}-postgres
  selector:
    matchLabels: {{- include "antiphon.labels" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "antiphon.labels" $part | nindent 8 }}
    spec:
      {{- include "antiphon.pod" (list . 999) | nindent 6 }}
      containers:
        - name: postgres
          image: {{ .Values.postgres.image }}
          args: [-c, max_connections=400]
          {{- include "antiphon.unprivileged" . | nindent 10 }}
          env:
            - { name: POSTGRES_USER, value: antiphon }
            - { name: PGDATA, value: /var/lib/postgresql/data/cluster }
            - name: POSTGRES_PASSWORD
              {{- include "antiphon.secret" (list . "postgres-password") | nindent 14 }}
          readinessProbe:
            exec: { command: [pg_isready, --host=127.0.0.1, --username=antiphon] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/postgresql/data }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: {{ .Values.postgres.storage }} }
---
{{ include "antiphon.service" (list . "postgres" 5432) }}
{{- end }}
