# A relay for callers who cannot reach the media ports.
services:
  antiphon: &server
    environment:
      ANTIPHON_WEBRTC__TURN__URLS: '["turn:${PUBLIC_IP:?}:3478", "turn:${PUBLIC_IP}:3478?transport=tcp"]'
      ANTIPHON_WEBRTC__TURN__SECRET: ${TURN_SECRET:?choose one, such as the output of openssl rand -hex 24}
    networks:
      default: { ipv4_address: 172.29.71.200 } # so that the relay reaches it even where PUBLIC_IP is a router's
  antiphon-gpu: *server

  coturn:
    image: coturn/coturn:4.18.0-r0
    user: nobody
    restart: unless-stopped
    network_mode: host
    command:
      - -c
      - /etc/coturn/turnserver.conf
      - --static-auth-secret=${TURN_SECRET}
      - --allowed-peer-ip=${PUBLIC_IP}
      - --allowed-peer-ip=172.29.71.200
    volumes:
      - ./deploy/turnserver.conf:/etc/coturn/turnserver.conf:ro
    healthcheck:
      test: [CMD, turnutils_stunclient, 127.0.0.1]
      timeout: 5s

networks:
  default:
    ipam:
      config: [{ subnet: 172.29.71.0/24 }]
