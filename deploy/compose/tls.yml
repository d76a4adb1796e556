# HTTPS. A public DOMAIN gets its certificate from Let's Encrypt; with TLS=internal, Caddy makes its own.
services:
  antiphon: &server
    environment:
      ANTIPHON_ALLOWED_HOSTS: '["${DOMAIN:?the name that callers use}"]'
  antiphon-gpu: *server

  caddy:
    image: caddy:2.11.7-alpine
    user: "1000:1000"
    restart: unless-stopped
    environment:
      DOMAIN: ${DOMAIN}
      TLS: ${TLS:?an email address for Let's Encrypt, or internal}
      SERVER: server:8000
    ports:
      - 80:80
      - 443:443
    volumes:
      - ./deploy/Caddyfile:/etc/caddy/Caddyfile:ro
      - caddy:/data
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "443"]

volumes:
  caddy:
