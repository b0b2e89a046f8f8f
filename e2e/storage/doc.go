// Package storage tests the probe against a real file system that stops answering.
package storage
