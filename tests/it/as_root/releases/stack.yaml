name: shop
x-tiny: &tiny
  image: localhost:5000/tiny:1
  pull_policy: never
  command: [/busybox, sleep, "3600"]
  stop_signal: SIGKILL
  volumes: ["/var/lib/work/busybox:/busybox:ro"]
services:
  db:
    <<: *tiny
    command: [/busybox, sh, -c, "echo started >>/data/log; echo ready; exec /busybox sleep 3600"]
    environment: {MODE: "${MODE:-first}"}
    volumes:
      - /var/lib/work/busybox:/busybox:ro
      - data:/data
      - {type: tmpfs, target: /scratch, tmpfs: {size: 1m}}
    secrets: [key, {source: inline, target: other, mode: 0400}]
    configs: [{source: page, target: /page}]
    networks: {back: {aliases: [database]}}
    healthcheck: {test: [CMD, /busybox, "true"], interval: 1s}
    deploy:
      placement: {constraints: [node.labels.disk == ssd]}
      resources: {limits: {memory: 64m, pids: 100}, reservations: {cpus: "0.1", memory: 8m}}
      restart_policy: {delay: 10ms}
      update_config: {monitor: 100ms, failure_action: rollback}
    x-muster: {sticky: true, secret_env: {KEY: key}}
  web:
    <<: *tiny
    hostname: "web{{.Task.Slot}}"
    labels: {tier: front}
    ports: ["8080:80", {target: 53, published: 5353, protocol: udp}]
    networks: [default, back]
    cap_drop: [ALL]
    read_only: true
    ulimits: {nofile: 1000}
    extra_hosts: {other: 192.0.2.1}
    logging: {options: {max-size: 1m}}
    deploy:
      replicas: 2
      labels: {owner: shop}
      placement: {preferences: [{spread: node.labels.disk}]}
      restart_policy: {delay: 10ms}
  each:
    command: [sleep, "3600"]
    deploy: {mode: global, restart_policy: {delay: 10ms}}
    x-muster: {driver: process}
  migrate:
    <<: *tiny
    command: [/busybox, echo, migrated]
    deploy: {mode: replicated-job, placement: {constraints: [node.labels.disk == ssd]}}
  yearly:
    <<: *tiny
    command: [/busybox, "true"]
    deploy: {mode: replicated-job, restart_policy: {max_attempts: 2}}
    x-muster: {schedule: "0 3 1 7 * Europe/Berlin"}
networks:
  back: {internal: true, ipam: {config: [{subnet: 10.77.0.0/24}]}}
volumes:
  data: {labels: {purpose: orders}}
secrets:
  key: {external: true}
  inline: {content: from the file}
configs:
  page: {content: "a page\n"}
