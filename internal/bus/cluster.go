package bus

import (
	"cmp"
	"context"
	"fmt"
	"hash/fnv"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	// duplicateWindow is how long a retried message is recognised.
	duplicateWindow = 2 * time.Minute
	// Facts are the events that must not be lost, such as a job's end. They are kept this long for an engine that is down.
	factsAge   = 7 * 24 * time.Hour
	factsBytes = 2 << 30
)

// Cluster is the streams of one GPU cluster: its facts, and its samples in shards.
type Cluster struct {
	bus    *Bus
	name   string
	shards int
}

// Cluster opens a cluster's streams, and makes them if they are new. The first one that a process opens is its default,
// which takes the nodes whose tokens name no cluster.
func (b *Bus) Cluster(ctx context.Context, name string) (*Cluster, error) {
	shards, err := b.format.Once(ctx, "shards of "+name, cmp.Or(b.settings.Shards, 4))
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
	if !b.external() {
		b.bundlers.LoadOrStore(name, b.newBundlers(name, shards))
	}
	b.defaultCluster.CompareAndSwap(nil, &name)
	return c, nil
}

// Name is the cluster's name, which may be empty.
func (c *Cluster) Name() string { return c.name }

const streamPrefix = "jw_"

func (c *Cluster) factsStream() string { return streamPrefix + clusterToken(c.name) + "_facts" }

func (c *Cluster) samplesStream(shard int) string {
	return fmt.Sprintf("%s%s_samples_%d", streamPrefix, clusterToken(c.name), shard)
}

// Handler processes a batch. It returns commit as true once neither that batch nor any before it has to be read again.
type Handler func(context.Context, *Batch) (commit bool, err error)

// Consume gives every batch to a handler, in one process at a time, until ctx ends. After a crash or an
// error, start makes another handler, which is given all since the last commit under that name.
func (c *Cluster) Consume(ctx context.Context, name string, start func() Handler) {
	key := name + " of " + c.name
	c.bus.Hold(ctx, key, func(ctx context.Context, lease *Lease) error {
		saved, err := OpenKV[Positions](ctx, c.bus, Bucket{Name: "positions"})
		if err != nil {
			return err
		}
		from, err := saved.Once(ctx, key, nil)
		if err != nil {
			return err
		}
		reader, err := c.NewReader(ctx, from)
		if err != nil {
			return err
		}
		for handle := start(); ; {
			batch, err := reader.Read(ctx)
			if err != nil {
				return err
			}
			commit, err := handle(ctx, batch)
			if err == nil && commit {
				err = saved.Put(lease.Guard(ctx), key, reader.Positions())
			}
			if err != nil {
				return err
			}
		}
	})
}

// A message's subject says who sent it, and a node cannot use another's:
//
//	jw.CLUSTER.facts.SENDER
//	jw.CLUSTER.samples.PARTITION.SENDER.devices
//	jw.CLUSTER.samples.PARTITION.SENDER.steps
//	jw.CLUSTER.samples.SHARD.service.bundle
//
// SENDER is "node-NAME", or "service" for whatever a server has already authorised.
const (
	// everySubject is the only filter that NATS applies without scanning a stream's subjects.
	everySubject  = ">"
	serviceSender = "service"
	nodePrefix    = "node-"
	devicesClass  = "devices"
	stepsClass    = "steps"

	// partitions is fixed, so that a sender need not know how many streams share them.
	partitions = 256
)

// encode makes any text one token that is legal in a subject, a key and a bucket's name.
// It keeps prefixes: that of a text encodes to a prefix of its encoding.
func encode(text string) string {
	var token strings.Builder
	for _, c := range []byte(text) {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' {
			token.WriteByte(c)
		} else {
			fmt.Fprintf(&token, "_%02x", c)
		}
	}
	return token.String()
}

func decode(token string) string {
	if text, err := url.PathUnescape(strings.ReplaceAll(token, "_", "%")); err == nil {
		return text
	}
	return token
}

func hash(name string) uint32 {
	h := fnv.New32a()
	h.Write([]byte(name))
	return h.Sum32()
}

func partition(name string) int { return int(hash(name) % partitions) }

// clusterToken is never empty, as a cluster's name may be.
func clusterToken(cluster string) string { return "c" + encode(cluster) }

func sender(node string) string {
	if node == "" {
		return serviceSender
	}
	return nodePrefix + encode(node)
}

func factsSubject(cluster, sender string) string {
	return "jw." + clusterToken(cluster) + ".facts." + sender
}

func samplesSubject(cluster string, partition int, sender, class string) string {
	return "jw." + clusterToken(cluster) + ".samples." + strconv.Itoa(partition) + "." + sender + "." + class
}

// senderNode is the node that a subject belongs to, or empty for the service's own.
func senderNode(subject string) string {
	_, rest, found := strings.Cut(subject, "."+nodePrefix)
	if !found {
		return ""
	}
	token, _, _ := strings.Cut(rest, ".")
	return decode(token)
}
