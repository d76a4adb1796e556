apiVersion: v2
name: antiphon
description: A self-hosted, full-duplex voice agent server
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
