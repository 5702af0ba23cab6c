# n8n in queue mode, for production. Start it with ./up; settings go in .env (see .env.example).
name: n8n-stack

x-service: &service
  restart: unless-stopped
  logging:
    driver: json-file
    options: { max-size: 10m, max-file: "3" }

x-n8n: &n8n
  <<: *service
  image: n8nio/n8n:${N8N_VERSION:-2.38.5}
  # Longer than N8N_GRACEFUL_SHUTDOWN_TIMEOUT, because the shorter of the two timers wins.
  stop_grace_period: 630s
  healthcheck:
    test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:5678/healthz/readiness"]
    interval: 5s
    timeout: 5s
    retries: 6
    start_period: 10m # an upgrade's migration can be slow

x-n8n-environment: &n8n-environment
  EXECUTIONS_MODE: queue
  OFFLOAD_MANUAL_EXECUTIONS_TO_WORKERS: "true"
  N8N_GRACEFUL_SHUTDOWN_TIMEOUT: "600"
  N8N_ENCRYPTION_KEY: ${N8N_ENCRYPTION_KEY:?run ./up, which generates it}
  DB_TYPE: postgresdb
  DB_POSTGRESDB_HOST: postgres
  DB_POSTGRESDB_DATABASE: n8n
  DB_POSTGRESDB_USER: n8n
  DB_POSTGRESDB_PASSWORD: ${POSTGRES_PASSWORD:?run ./up, which generates it}
  QUEUE_BULL_REDIS_HOST: redis
  QUEUE_BULL_REDIS_PASSWORD: ${REDIS_PASSWORD:?run ./up, which generates it}
  N8N_RUNNERS_MODE: external
  N8N_RUNNERS_TASK_TIMEOUT: ${CODE_TIMEOUT:-300}
  N8N_RUNNERS_AUTH_TOKEN: ${RUNNERS_AUTH_TOKEN:?run ./up, which generates it}
  N8N_EDITOR_BASE_URL: ${PUBLIC_URL:-http://localhost:${HTTP_PORT:-5678}}
  N8N_WEBHOOK_URL: ${PUBLIC_URL:-http://localhost:${HTTP_PORT:-5678}}
  N8N_PROXY_HOPS: ${PROXY_HOPS:-1}
  GENERIC_TIMEZONE: ${TIMEZONE:-UTC}
  # Only the main has a volume, so the others install community nodes as they boot.
  N8N_REINSTALL_MISSING_PACKAGES: "true"
  # The durable scheduler needs both.
  N8N_SCHEDULER_ENABLED: ${DURABLE_SCHEDULER:-false}
  N8N_USE_WORKFLOW_PUBLICATION_SERVICE: ${DURABLE_SCHEDULER:-false}

services:
  nginx:
    <<: *service
    image: nginx:${NGINX_VERSION:-stable}
    command: [nginx, -c, /etc/nginx/n8n/nginx.conf, -g, daemon off;]
    stop_signal: SIGQUIT # finish open requests
    ports: ["${BIND_ADDRESS:-127.0.0.1}:${HTTP_PORT:-5678}:80"]
    volumes: ["./nginx:/etc/nginx/n8n:ro"]
    depends_on: [main, webhook]
    healthcheck:
      test: [CMD, curl, -fsS, "http://127.0.0.1:8080/"]
      interval: 5s
      timeout: 5s

  main:
    <<: *n8n
    environment:
      <<: *n8n-environment
      N8N_DISABLE_PRODUCTION_MAIN_PROCESS: "true"
      N8N_METRICS: "true"
      N8N_METRICS_INCLUDE_QUEUE_METRICS: "true"
    volumes: ["main:/home/node/.n8n"]
    depends_on:
      postgres: { condition: service_healthy }
      redis: { condition: service_healthy }

  webhook:
    <<: *n8n
    command: [webhook]
    environment:
      <<: *n8n-environment
      EXTERNAL_HOOK_FILES: /etc/n8n-hooks/finish-requests.js
    volumes: ["./hooks:/etc/n8n-hooks:ro"]
    depends_on:
      main: { condition: service_healthy } # the main migrates the database

  # A runner serves one worker, so `--scale worker=N` would leave workers without one.
  # Let n8n-scaler add workers: it gives each its own.
  worker:
    <<: *n8n
    command: [worker, "--concurrency=${WORKER_CONCURRENCY:-10}"]
    environment:
      <<: *n8n-environment
      QUEUE_HEALTH_CHECK_ACTIVE: "true"
      N8N_RUNNERS_BROKER_LISTEN_ADDRESS: 0.0.0.0
    depends_on:
      main: { condition: service_healthy }
      # This way round, Compose stops the runner only after the worker has finished its jobs.
      runner: { condition: service_started }

  runner:
    <<: *service
    image: n8nio/runners:${N8N_VERSION:-2.38.5}
    environment:
      N8N_RUNNERS_TASK_BROKER_URI: http://worker:5679
      N8N_RUNNERS_AUTH_TOKEN: ${RUNNERS_AUTH_TOKEN:?run ./up, which generates it}
      N8N_RUNNERS_MAX_CONCURRENCY: ${WORKER_CONCURRENCY:-10}
      N8N_RUNNERS_TASK_TIMEOUT: ${CODE_TIMEOUT:-300} # unset, the launcher allows 60 s
      GENERIC_TIMEZONE: ${TIMEZONE:-UTC}
    depends_on:
      main: { condition: service_healthy }
    healthcheck:
      test: [CMD-SHELL, 'wget -q -O /dev/null "$$N8N_RUNNERS_TASK_BROKER_URI/healthz"']
      interval: 5s
      timeout: 5s
      retries: 6
      start_period: 10m

  postgres:
    <<: *service
    image: postgres:17
    stop_signal: SIGINT # Postgres's fast shutdown, which does not wait for clients
    stop_grace_period: 60s
    shm_size: 256m
    environment:
      POSTGRES_USER: n8n
      POSTGRES_DB: n8n
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run ./up, which generates it}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, because on first start a temporary server listens on the socket alone.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, n8n]
      interval: 5s
      timeout: 5s
      start_period: 2m

  redis:
    <<: *service
    image: redis:7
    # Any eviction policy but noeviction would drop queued jobs silently.
    command: >-
      redis-server --requirepass "${REDIS_PASSWORD:?run ./up, which generates it}"
      --appendonly yes --maxmemory ${REDIS_MAX_MEMORY:-512mb} --maxmemory-policy noeviction
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s
      timeout: 5s
      start_period: 2m

volumes:
  main:
  postgres:
  redis:
