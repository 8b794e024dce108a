# From the top of the checkout: docker build -f deploy/Dockerfile -t hallpass .
FROM debian:12-slim AS build
COPY . /src
RUN /src/scripts/package

FROM debian:12-slim
# The user comes first, so that the package keeps its number. nftables is for a sidecar's rules, libpq for a fleet.
RUN --mount=type=bind,from=build,source=/src/build/package,target=/package \
    groupadd --gid 65532 hallpass \
 && useradd --uid 65532 --gid 65532 --home-dir /var/lib/hallpass --shell /usr/sbin/nologin hallpass \
 && apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      /package/hallpass_*.deb ca-certificates libpq5 nftables \
 && rm -r /var/lib/apt/lists/* \
 && sed -i 's/^listen: 127.0.0.1:/listen: 0.0.0.0:/' /etc/hallpass/hallpass.yaml \
 && install -d -o hallpass -g hallpass /run/hallpass
USER 65532:65532
EXPOSE 3128
HEALTHCHECK CMD ["hallpass", "health"]
ENTRYPOINT ["hallpass"]
CMD ["serve"]
