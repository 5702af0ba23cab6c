# Runs n8n-scaler as part of the stack. To use it, add this line to .env and run ./up:
#   COMPOSE_FILE=compose.yaml:compose.scaler.yaml
services:
  scaler:
    build: ..
    restart: unless-stopped
    stop_grace_period: 30s
    logging:
      driver: json-file
      options: { max-size: 10m, max-file: "3" }
    environment:
      TZ: ${TIMEZONE:-UTC}
      N8N_SCALER_WORKERS_MAX: ${MAX_WORKERS:-}
      N8N_SCALER_ALERTS_URLS: ${ALERT_URLS:-}
    volumes:
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      - scaler:/var/lib/n8n-scaler
      # To share memory and cores with other stacks' scalers.
      - /run/n8n-scaler:/host/run/n8n-scaler
      # For `deploy`, which looks for this folder under its path on the server.
      - .:${PWD:-/stack}:ro

volumes:
  scaler:
