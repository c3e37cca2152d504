FROM debian:12-slim AS build
WORKDIR /src
COPY . .
RUN scripts/package

FROM debian:12-slim
COPY --from=build /src/build/pacer_*.deb /tmp/
RUN apt-get update && apt-get install -y --no-install-recommends /tmp/pacer_*.deb \
    && rm -rf /tmp/pacer_*.deb /var/lib/apt/lists/* \
    && install -d -o pacer -g pacer -m 700 /var/lib/pacer
USER pacer
WORKDIR /var/lib/pacer
VOLUME /var/lib/pacer
EXPOSE 4100
ENTRYPOINT ["pacer"]
CMD ["serve", "-c", "/etc/pacer/pacer.yaml", "--listen", "0.0.0.0:4100", "--data-dir", "/var/lib/pacer"]
