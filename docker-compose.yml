# Servers for development, on 127.0.0.1 alone. `docker compose up --wait`, then:
#
#   export SEMEL_TEST_POSTGRES='postgres://postgres:semel@127.0.0.1:5432/postgres?sslmode=disable'
#   export SEMEL_TEST_REDIS=redis://127.0.0.1:6379
#   export SEMEL_TEST_KAFKA=127.0.0.1:9092 SEMEL_TEST_KAFKA_SASL=127.0.0.1:9094
#   make test
#
#   go run ./examples/payments -broker nats://127.0.0.1:4222 -store "$SEMEL_TEST_POSTGRES"
name: semel

x-health: &health
  interval: 2s
  timeout: 15s
  retries: 60

services:
  postgres:
    image: postgres:17.6
    command: [postgres, -c, max_connections=500]
    environment:
      POSTGRES_PASSWORD: semel
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]

  redis:
    image: redis:8.2.2
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      <<: *health
      test: [CMD, redis-cli, ping]

  nats:
    image: nats:2.12.1-alpine
    command: [nats-server, --config, /etc/nats/semel.conf]
    configs:
      - {source: nats, target: /etc/nats/semel.conf}
    ports: ["127.0.0.1:4222:4222"]
    volumes: ["nats:/data"]
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:8222/healthz"]

  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: OPEN
      KAFKA_LISTENERS: OPEN://:9092,CONTROLLER://127.0.0.1:9093,SASL://:9094
      KAFKA_ADVERTISED_LISTENERS: OPEN://127.0.0.1:9092,SASL://127.0.0.1:9094
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTROLLER:PLAINTEXT,OPEN:PLAINTEXT,SASL:SASL_PLAINTEXT
      KAFKA_SASL_ENABLED_MECHANISMS: PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
      KAFKA_LISTENER_NAME_SASL_PLAIN_SASL_JAAS_CONFIG: org.apache.kafka.common.security.plain.PlainLoginModule required user_semel="semel-secret";
      KAFKA_LISTENER_NAME_SASL_SCRAM___SHA___256_SASL_JAAS_CONFIG: &scram org.apache.kafka.common.security.scram.ScramLoginModule required;
      KAFKA_LISTENER_NAME_SASL_SCRAM___SHA___512_SASL_JAAS_CONFIG: *scram
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS: 100
      KAFKA_LOG_CLEANER_BACKOFF_MS: 500
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:9092:9092", "127.0.0.1:9094:9094"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      <<: *health
      # The broker is ready once it has stored the SCRAM account that the tests use.
      test:
        - CMD-SHELL
        - >-
          for bits in 256 512; do /opt/kafka/bin/kafka-configs.sh --bootstrap-server 127.0.0.1:9092 --alter
          --entity-type users --entity-name semel --add-config "SCRAM-SHA-$$bits=[password=semel-secret]" || exit 1; done
      interval: 1h
      start_period: 2m
      start_interval: 2s

configs:
  nats:
    content: |
      port: 4222
      http: 127.0.0.1:8222
      jetstream { store_dir: /data, sync_interval: always }

volumes:
  postgres:
  redis:
  nats:
  kafka:
