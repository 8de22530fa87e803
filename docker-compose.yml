# A Ray head, workers and a service to submit from: see docs/cluster.md.
#
#   echo "RAY_AUTH_TOKEN=$(openssl rand -hex 32)" > .env
#   docker compose --profile submit build
#   docker compose up --detach --wait --scale worker=4
#   docker compose run --rm submit farm submit configs/softmax_sweep.yaml
#   docker compose down
#
# User id 1000 must be able to read the folder that FARM_JOBS names. PIP_EXTRA_INDEX_URL may name an
# index with the much smaller CPU build of torch. tests/workers/rehearse_compose.py runs this file's
# commands in network namespaces, with no Docker.
name: npu-farm

x-token: &token
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?see the top of docker-compose.yml}

x-node: &node
  build:
    context: .
    args: [PIP_EXTRA_INDEX_URL]
  user: farm
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  shm_size: 256m
  environment: *token

x-health: &health
  interval: 15s
  timeout: 15s
  retries: 4
  start_period: 60s

services:
  head:
    <<: *node
    # Given no address, Ray takes the one with a route to a public DNS server, and here is none.
    command:
      - sh
      - -c
      - >-
        exec ray start --block --head --port=6379 --node-ip-address="$$(hostname -i)"
        --num-cpus=0 --object-store-memory=104857600 --include-dashboard=false
    healthcheck:
      <<: *health
      test: [CMD, ray, health-check, "--address=head:6379"]
    restart: unless-stopped

  worker:
    <<: *node
    command:
      - sh
      - -c
      - >-
        exec ray start --block --address=head:6379 --node-ip-address="$$(hostname -i)"
        --num-cpus=${FARM_WORKER_CPUS:-1} --object-store-memory=104857600
    healthcheck:
      <<: *health
      test:
        - CMD-SHELL
        - test -S /tmp/ray/session_latest/sockets/raylet && ray health-check --address=head:6379
    depends_on:
      head: {condition: service_healthy}
    deploy: {replicas: 2}
    restart: unless-stopped

  submit:
    <<: *node
    profiles: [submit]  # `up` leaves it out; `run` starts it
    command: [farm, submit, configs/softmax_sweep.yaml]
    environment:
      <<: *token
      RAY_ADDRESS: head:6379
    volumes:
      - ${FARM_JOBS:-.}:/jobs:ro
      - results:/results
    depends_on:
      head: {condition: service_healthy}

# No port is published, and the containers reach nothing outside.
networks:
  default: {internal: true}

volumes:
  results:
