# A visit counter: three web servers in front of one Redis. `make demo` assembles its two images
# from this machine's programs, creates the secret, and deploys it.

services:
  web:
    image: localhost/counter-web:1
    pull_policy: never
    command: httpd -f -vv -p 8080 -h /www
    hostname: "web-{{.Task.Slot}}"
    user: nobody
    init: true
    ports:
      - "127.0.0.1:${PORT:-8080}:8080"
    configs:
      - {source: page, target: /www/cgi-bin/index.cgi, mode: 0555}
    secrets: [password]
    deploy:
      replicas: 3

  redis:
    image: localhost/counter-redis:1
    pull_policy: never
    command:
      - sh
      - -c
      - exec redis-server --appendonly yes --requirepass "$$(cat /run/secrets/password)"
    volumes:
      - data:/data
    secrets: [password]
    healthcheck:
      test: REDISCLI_AUTH=$$(cat /run/secrets/password) redis-cli ping | grep PONG
      interval: 10s
      start_period: 30s
      start_interval: 200ms

configs:
  page:
    file: count.cgi

secrets:
  password:
    name: counter_password
    external: true

volumes:
  data:
