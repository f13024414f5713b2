# A control plane and an edge, built from this repository. docs/containers.md says how to start them.
name: carom

x-carom: &carom
  build: ../..
  image: carom
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  stop_grace_period: 40s

services:
  control:
    <<: *carom
    command: [control]
    environment:
      CAROM_BASE_URL: ${CAROM_BASE_URL:-http://localhost:8080}
      CAROM_ADMIN_KEY: ${CAROM_ADMIN_KEY:?set it to a long random text}
      CAROM_EDGE_TOKEN: ${CAROM_EDGE_TOKEN:?set it to another long random text}
    ports: ["127.0.0.1:8081:8081"]
    volumes: ["control:/data"]

  edge:
    <<: *carom
    command: [edge]
    depends_on: [control]
    environment:
      CAROM_CONTROL: http://control:8081
      CAROM_EDGE_TOKEN: ${CAROM_EDGE_TOKEN:?set it to another long random text}
      CAROM_EPHEMERAL: "true"
    ports: ["8080:8080"]
    volumes: ["edge:/data"]

volumes:
  control:
  edge:
