package bus

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	// duplicateWindow is how long a retried message is recognised.
	duplicateWindow = 2 * time.Minute
	// Facts wait this long for an engine that is down.
	factsAge   = 7 * 24 * time.Hour
	factsBytes = 2 << 30
)

// Cluster is the streams of one GPU cluster: its facts, and its samples in shards.
type Cluster struct {
	bus    *Bus
	name   string
	shards int
}

// Cluster opens a cluster's streams, and makes them if they are new. The first one that a process
// opens is its own, to which belong the nodes whose tokens name no cluster.
func (b *Bus) Cluster(ctx context.Context, name string) (*Cluster, error) {
	shards, err := b.format.Once(ctx, shardsKey+name, cmp.Or(b.settings.Shards, 4))
	if err != nil {
		return nil, err
	}
	c := &Cluster{bus: b, name: name, shards: shards}
	err = b.ensureStream(ctx, jetstream.StreamConfig{
		Name: c.factsStream(), Subjects: []string{factsSubject(name, "*")}, Compression: jetstream.S2Compression,
		MaxAge: factsAge, MaxBytes: factsBytes, Duplicates: duplicateWindow,
	}, false)
	for shard := 0; shard < shards && err == nil; shard++ {
		config := jetstream.StreamConfig{
			Name: c.samplesStream(shard), Compression: jetstream.S2Compression, Duplicates: duplicateWindow,
			MaxAge: cmp.Or(b.settings.BufferAge, 6*time.Hour), MaxBytes: cmp.Or(b.settings.BufferMiB, 4096) << 20 / int64(shards),
		}
		for p := shard; p < partitions; p += shards {
			config.Subjects = append(config.Subjects, samplesSubject(name, p, "*", "*"))
		}
		err = b.ensureStream(ctx, config, true)
	}
	if err != nil {
		return nil, err
	}
	b.home.CompareAndSwap(nil, &name)
	return c, nil
}

const shardsKey = "shards of "

// Clusters names every cluster that the installation has served.
func (b *Bus) Clusters(ctx context.Context) ([]string, error) {
	entries, err := b.format.List(ctx)
	var names []string
	for _, entry := range entries {
		if name, ok := strings.CutPrefix(entry.Key, shardsKey); ok {
			names = append(names, name)
		}
	}
	return names, err
}

// Name is the cluster's name, which may be empty.
func (c *Cluster) Name() string { return c.name }

const streamPrefix = "jw_"

func (c *Cluster) factsStream() string { return streamPrefix + clusterToken(c.name) + "_facts" }

func (c *Cluster) samplesStream(shard int) string {
	return fmt.Sprintf("%s%s_samples_%d", streamPrefix, clusterToken(c.name), shard)
}
