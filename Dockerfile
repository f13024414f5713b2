# Docker's default seccomp profile refuses io_uring, so Carom uses epoll there. docs/install.md says how to allow it.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN scripts/install-packages build && cargo build --release --locked --features http3,dynamodb

FROM debian:bookworm-slim
RUN install -d -o 65532 -g 65532 -m 700 /data
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/carom /usr/local/bin/
USER 65532:65532
ENV CAROM_DATA_DIR=/data CAROM_LISTEN=0.0.0.0:8080 CAROM_API_LISTEN=0.0.0.0:8081
VOLUME /data
EXPOSE 8080 8081
ENTRYPOINT ["carom"]
CMD ["serve"]
