// Package alerts tests that the alerts of a real Prometheus and Alertmanager reach the jobs on a node.
package alerts
