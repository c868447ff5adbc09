# One image for the operator and the members. From the repository's root:
#   docker build -f deploy/kubernetes/Dockerfile -t quorate:dev .
FROM golang:1.27 AS build
WORKDIR /src
COPY . .
RUN make build

FROM scratch
# Backup stores are reached over HTTPS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/bin/ /usr/local/bin/
USER 65532:65532
CMD ["quorate"]
