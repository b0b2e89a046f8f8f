// Package alerts tests what people add themselves: the alerts of a real Prometheus and Alertmanager, and a user's rules.
package alerts
