id: shop
run_as: www-data
launchables:
  app:
    launchable_id: ignored
    launchable_type: hoist
    location: https://files.example/app.tar.gz
    digest_location: https://files.example/app.sum
    digest_signature_location: https://files.example/app.sum.sig
    restart_timeout: 1m30s
    cgroup: {cpus: 2, memory: 1.5G}
    env: {RATE: 1.50, DEBUG: no, EMPTY: }
    restart_policy: never
    no_halt_on_update: yes
    entry_points: [./bin/web, bin//workers/]
  box:
    launchable_type: opencontainer
    version: {id: 1.10, tags: {os: any}}
  cache:
    launchable_type: docker
    image:
      name: registry.example/team/cache
      sha256: abababababababababababababababababababababababababababababababab
    entrypoint: [serve, 1]
    postStart: {exec: {command: [warm]}}
    preStop: {exec: {command: [drain, now]}}
config: {mode: 0755}
status_port: 81
status: {port: 80, http: true, path: a/../health/, localhost_only: on}
resource_limits: {cgroup: {memory: 512mb}}
readonly: false
artifact_registry: https://registry.example
node_requirements: {disk: ssd}
min_health_percentage: 80
termination_grace_period: 20
