# The demo on one machine: docker compose --file deploy/compose.yaml up --build
# No service requires authentication, so every port is bound to loopback.
name: stream-tsc

x-stream-tsc: &stream-tsc
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  read_only: true
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["data:/data"]

services:
  kafka:
    image: &kafka-image apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    # Setting any property replaces the image's whole default file.
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # The replay never ends, and would fill the disk.
      KAFKA_LOG_RETENTION_HOURS: 2
      KAFKA_LOG_ROLL_HOURS: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 30s
      start_period: 2m

  # The service exits if its input topic does not exist.
  topic:
    image: *kafka-image
    depends_on:
      kafka: {condition: service_healthy}
    command: >-
      /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092
      --create --if-not-exists --topic samples --partitions 4

  export:
    <<: *stream-tsc
    command: demo --export /data

  train:
    <<: *stream-tsc
    depends_on:
      export: {condition: service_completed_successfully}
    command: train /data/train.parquet --output /data/demo.stsc

  stream-tsc:
    <<: *stream-tsc
    restart: unless-stopped
    depends_on:
      topic: {condition: service_completed_successfully}
      train: {condition: service_completed_successfully}
    command: run /data/demo.stsc --name demo --topic samples --labels-topic labels
    environment:
      STREAM_TSC_BROKERS: kafka:19092
    volumes: ["data:/data:ro"]
    ports: ["127.0.0.1:9464:9464"]
    stop_grace_period: 90s
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:9464/readyz")
      interval: 5s
      timeout: 5s
      start_period: 5m

  # Starts after the service, so that there is no initial backlog.
  replay:
    <<: *stream-tsc
    restart: unless-stopped
    depends_on:
      stream-tsc: {condition: service_healthy}
    command: replay /data/test.parquet --topic samples --loop --labels-topic labels
    environment:
      STREAM_TSC_BROKERS: kafka:19092
    volumes: ["data:/data:ro"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    depends_on: [stream-tsc]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.3.1
    restart: unless-stopped
    depends_on: [prometheus]
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/var/lib/grafana/dashboards:ro
    # Anonymous read-only access, with no admin account.
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"

volumes:
  data:
  kafka:
  prometheus:
