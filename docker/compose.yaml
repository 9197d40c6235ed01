# An S3 store and a registry for trying facejob on one machine. Both listen on loopback only.
#   docker compose -f docker/compose.yaml up -d
#   export AWS_ACCESS_KEY_ID=facejob AWS_SECRET_ACCESS_KEY=facejob-local
#   export FACEJOB_STORE='s3://runs?endpoint=http://127.0.0.1:9000' FACEJOB_REGISTRY=127.0.0.1:5000
services:
  s3:
    image: quay.io/minio/minio:RELEASE.2025-04-22T22-12-26Z
    entrypoint: ["sh", "-c", "mkdir -p /data/runs && exec minio server /data"]
    environment:
      MINIO_ROOT_USER: facejob
      MINIO_ROOT_PASSWORD: facejob-local
      MINIO_UPDATE: "off"
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["s3:/data"]
  registry:
    image: registry:2.8.3
    ports: ["127.0.0.1:5000:5000"]
    volumes: ["registry:/var/lib/registry"]
volumes:
  s3:
  registry:
