FROM rust:1.95-slim-trixie AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked -p xianyun -p xyops-mcp \
    && install -D --strip --target-directory=/programs \
        target/release/xianyun target/release/xianyun-mcp target/release/xyops-mcp

FROM debian:trixie-slim
RUN groupadd --gid 10001 xianyun \
    && useradd --uid 10001 --gid 10001 --create-home xianyun \
    && install -d -o xianyun -g xianyun /project
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /programs/ /usr/local/bin/
COPY LICENSE /usr/local/share/doc/xianyun/
USER 10001:10001
ENV HOME=/home/xianyun
WORKDIR /project
EXPOSE 8080
# The server does not start on this address until XIANYUN_MCP_ALLOWED_HOSTS is set.
ENTRYPOINT ["xianyun-mcp"]
CMD ["mcp", "serve", "--host", "0.0.0.0", "--port", "8080"]
