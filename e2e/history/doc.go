// Package history tests recordings and replay with the real binary, InfluxDB and Prometheus.
package history
