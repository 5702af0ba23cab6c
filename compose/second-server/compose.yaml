# Workers only, for a further server. Copy the first server's .env beside this file, less its
# COMPOSE_FILE line: the secrets, the version and PRIVATE_ADDRESS must be the same on both.
# Start it with ../up --workers-only, which keeps a copy from taking over another's containers.
name: n8n-workers

x-service: &service
  restart: unless-stopped
  logging:
    driver: json-file
    options: { max-size: 10m, max-file: "3" }

services:
  worker:
    <<: *service
    image: n8nio/n8n:${N8N_VERSION:-2.38.5}
    command: [worker, "--concurrency=${WORKER_CONCURRENCY:-10}"]
    # Longer than N8N_GRACEFUL_SHUTDOWN_TIMEOUT, because the shorter of the two timers wins.
    stop_grace_period: 630s
    environment:
      EXECUTIONS_MODE: queue
      OFFLOAD_MANUAL_EXECUTIONS_TO_WORKERS: "true"
      N8N_GRACEFUL_SHUTDOWN_TIMEOUT: "600"
      N8N_ENCRYPTION_KEY: ${N8N_ENCRYPTION_KEY:?copy .env from the first server}
      DB_TYPE: postgresdb
      DB_POSTGRESDB_HOST: ${PRIVATE_ADDRESS:?set it to the private address of the first server}
      DB_POSTGRESDB_DATABASE: n8n
      DB_POSTGRESDB_USER: n8n
      DB_POSTGRESDB_PASSWORD: ${POSTGRES_PASSWORD:?copy .env from the first server}
      QUEUE_BULL_REDIS_HOST: ${PRIVATE_ADDRESS}
      QUEUE_BULL_REDIS_PASSWORD: ${REDIS_PASSWORD:?copy .env from the first server}
      QUEUE_HEALTH_CHECK_ACTIVE: "true"
      N8N_RUNNERS_MODE: external
      N8N_RUNNERS_TASK_TIMEOUT: ${CODE_TIMEOUT:-300}
      N8N_RUNNERS_AUTH_TOKEN: ${RUNNERS_AUTH_TOKEN:?copy .env from the first server}
      N8N_RUNNERS_BROKER_LISTEN_ADDRESS: 0.0.0.0
      N8N_EDITOR_BASE_URL: ${PUBLIC_URL:-http://localhost:${HTTP_PORT:-5678}}
      N8N_WEBHOOK_URL: ${PUBLIC_URL:-http://localhost:${HTTP_PORT:-5678}}
      N8N_PROXY_HOPS: ${PROXY_HOPS:-1}
      GENERIC_TIMEZONE: ${TIMEZONE:-UTC}
      N8N_REINSTALL_MISSING_PACKAGES: "true"
      N8N_SCHEDULER_ENABLED: ${DURABLE_SCHEDULER:-false}
      N8N_USE_WORKFLOW_PUBLICATION_SERVICE: ${DURABLE_SCHEDULER:-false}
    # This way round, Compose stops the runner only after the worker has finished its jobs.
    depends_on: [runner]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:5678/healthz/readiness"]
      interval: 5s
      timeout: 5s
      retries: 6
      start_period: 10m

  runner:
    <<: *service
    image: n8nio/runners:${N8N_VERSION:-2.38.5}
    environment:
      N8N_RUNNERS_TASK_BROKER_URI: http://worker:5679
      N8N_RUNNERS_AUTH_TOKEN: ${RUNNERS_AUTH_TOKEN}
      N8N_RUNNERS_MAX_CONCURRENCY: ${WORKER_CONCURRENCY:-10}
      N8N_RUNNERS_TASK_TIMEOUT: ${CODE_TIMEOUT:-300} # unset, the launcher allows 60 s
      GENERIC_TIMEZONE: ${TIMEZONE:-UTC}
    healthcheck:
      test: [CMD-SHELL, 'wget -q -O /dev/null "$$N8N_RUNNERS_TASK_BROKER_URI/healthz"']
      interval: 5s
      timeout: 5s
      retries: 6
      start_period: 10m
