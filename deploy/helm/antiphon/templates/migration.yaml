{{- $part := list . "migrate" -}}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "antiphon.metadata" $part | nindent 2 }}
  annotations:
    helm.sh/hook: post-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  template:
    metadata:
      labels: {{- include "antiphon.labels" $part | nindent 8 }}
    spec:
      {{- include "antiphon.pod" (list . 1000) | nindent 6 }}
      restartPolicy: OnFailure
      containers:
        - name: migrate
          image: {{ .Values.image }}
          args: [migrate]
          {{- include "antiphon.unprivileged" . | nindent 10 }}
          env: {{- include "antiphon.store" . | nindent 12 }}
