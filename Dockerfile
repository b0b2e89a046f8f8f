FROM golang:1.26.8-alpine AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=dev
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X main.release=$VERSION" -o /jobwatch ./services/jobwatch

FROM alpine:3.22
RUN apk add --no-cache ca-certificates tzdata \
 && adduser -D -H -u 8420 -h /var/lib/jobwatch jobwatch \
 && install -d -o jobwatch -g jobwatch -m 700 /var/lib/jobwatch
COPY --from=build /jobwatch /usr/bin/jobwatch
USER jobwatch
VOLUME /var/lib/jobwatch
EXPOSE 8420
ENTRYPOINT ["jobwatch"]
CMD ["serve", "--data-dir", "/var/lib/jobwatch", "--listen", ":8420"]
