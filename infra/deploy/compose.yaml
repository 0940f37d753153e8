# Every role apart, on one machine, profiling the receiver and the query server:
#
#   for name in READ WRITE ADMIN WORKER; do echo "${name}_TOKEN=$(openssl rand -hex 16)"; done >.env
#   echo "S3_SECRET=$(openssl rand -hex 16)" >>.env
#   docker compose up --build
#
# Flamelake is then at http://127.0.0.1:4040, takes pushes on port 4041, and Grafana is on 3000.
name: flamelake

x-environment: &environment
  FLAMELAKE_STORE: s3://profiles
  FLAMELAKE_READ_TOKEN: ${READ_TOKEN:?see the top of compose.yaml}
  FLAMELAKE_WRITE_TOKEN: ${WRITE_TOKEN:?}
  FLAMELAKE_ADMIN_TOKEN: ${ADMIN_TOKEN:?}
  FLAMELAKE_WORKER_TOKEN: ${WORKER_TOKEN:?}
  AWS_ENDPOINT: http://s3:9000
  AWS_REGION: us-east-1
  AWS_ACCESS_KEY_ID: flamelake
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?}

x-role: &role
  image: flamelake
  pull_policy: never
  restart: unless-stopped
  stop_grace_period: 45s
  environment: *environment
  depends_on: [kafka, s3]
  healthcheck:
    test: [CMD, curl, -fsS, "http://127.0.0.1:4040/ready"]
    interval: 10s

services:
  receiver:
    <<: *role
    build: { context: ../.., dockerfile: infra/deploy/Dockerfile }
    command: [flamelake, receiver, --listen, "0.0.0.0:4040", --kafka, "kafka:9092"]
    ports: ["127.0.0.1:4041:4040"]

  ingester:
    <<: *role
    command: [flamelake, ingester, --listen, "0.0.0.0:4040", --kafka, "kafka:9092", --flush-after, 2s]

  watcher:
    <<: *role
    command: [flamelake, watcher, --listen, "0.0.0.0:4040"]

  worker:
    <<: *role
    command: [flamelake, worker, --listen, "0.0.0.0:4040"]
    deploy: { replicas: 2 }

  query:
    <<: *role
    command: [flamelake, query, --listen, "0.0.0.0:4040", --postgres-listen, "0.0.0.0:5432",
              --receiver, "http://receiver:4040", --worker, "worker:4040"]
    ports: ["127.0.0.1:4040:4040"]
    networks: { default: { aliases: [flamelake] } }

  agent:
    image: flamelake
    pull_policy: never
    restart: unless-stopped
    # A CPU profile that is running is never dropped.
    stop_grace_period: 6m
    command: [flamelake-agent, --agent-name, compose, --kafka, "kafka:9092", --receiver, "http://receiver:4040"]
    environment:
      FLAMELAKE_TOKEN: ${WRITE_TOKEN:?}
      FLAMELAKE_TARGET: receiver=http://any:${READ_TOKEN:?}@receiver:4040,query=http://any:${READ_TOKEN:?}@query:4040
    volumes: ["agent:/var/lib/flamelake"]

  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_RETENTION_HOURS: "24"
    volumes: ["kafka:/var/lib/kafka/data"]

  s3:
    image: quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z
    restart: unless-stopped
    entrypoint: [sh, -c, mkdir -p /data/profiles && exec minio server /data]
    environment:
      MINIO_ROOT_USER: flamelake
      MINIO_ROOT_PASSWORD: ${S3_SECRET:?}
      MINIO_UPDATE: "off"
    volumes: ["s3:/data"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    secrets: [read_token]
    volumes: ["./prometheus.yml:/etc/prometheus/prometheus.yml:ro"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      FLAMELAKE_READ_TOKEN: ${READ_TOKEN:?}
      GF_SECURITY_ADMIN_PASSWORD: ${ADMIN_TOKEN:?}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/flamelake.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/flamelake.yaml:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro

secrets:
  read_token: { environment: READ_TOKEN }

volumes: { agent: {}, kafka: {}, s3: {} }
