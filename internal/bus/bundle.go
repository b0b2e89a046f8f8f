package bus

import (
	"bytes"
	"crypto/rand"
	"iter"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// A node whose ranks report sends a small message every second, and NATS's cost is by the message. So the embedded
// server stores the steps that reach a shard in one period as one bundle: for each node its name and its message,
// each after its length. A NATS cluster gets none, since a process of an older release may be reading there.
const (
	bundleClass = "bundle"
	// maxBundled is the largest message that goes in a bundle.
	maxBundled = 32 << 10
)

// bundleSubject uses the shard's first partition, which has the shard's number.
func bundleSubject(cluster string, shard int) string {
	return samplesSubject(cluster, shard, serviceSender, bundleClass)
}

// bundler gathers one shard's bundles.
type bundler struct {
	store func(id string, payload []byte) (answer []byte)

	mu   sync.Mutex
	open *bundle
	// spare is the memory of an earlier bundle.
	spare []byte
	// overheard counts those who listen on each node's own subject.
	overheard map[string]int
	// lastID is that of each node's last message in a bundle. A node repeats only its last.
	lastID map[string]string
}

type bundle struct {
	payload []byte
	// answer is set before stored is closed.
	answer []byte
	stored chan struct{}
	// sent has each message's node and id.
	sent [][2]string
}

func (b *Bus) newBundlers(cluster string, shards int) []*bundler {
	bundlers := make([]*bundler, shards)
	for shard := range bundlers {
		bundlers[shard] = &bundler{overheard: map[string]int{}, lastID: map[string]string{}, store: func(id string, payload []byte) []byte {
			return b.forward(bundleSubject(cluster, shard), id, payload)
		}}
	}
	return bundlers
}

// bundlerOf gives nil if the node's messages are stored one by one.
func (b *Bus) bundlerOf(who NodeIdentity) *bundler {
	if found, ok := b.bundlers.Load(who.Cluster); ok {
		bundlers := found.([]*bundler)
		return bundlers[partition(who.Node)%len(bundlers)]
	}
	return nil
}

// add returns JetStream's answer once the period has ended and its bundle is stored, or nil if the message must go alone.
func (b *bundler) add(node, id string, payload []byte) []byte {
	b.mu.Lock()
	if len(payload) > maxBundled || b.overheard[node] > 0 {
		b.mu.Unlock()
		return nil
	}
	if b.open == nil || len(b.open.payload)+len(payload) > maxBatchBytes {
		next := &bundle{payload: b.spare[:0], stored: make(chan struct{})}
		b.open, b.spare = next, nil
		time.AfterFunc(untilNext(time.Now(), batchPeriod), func() { b.send(next) })
	}
	open := b.open
	open.payload = protowire.AppendBytes(protowire.AppendString(open.payload, node), payload)
	open.sent = append(open.sent, [2]string{node, id})
	b.mu.Unlock()
	<-open.stored
	return open.answer
}

func (b *bundler) send(full *bundle) {
	b.mu.Lock()
	if b.open == full {
		b.open = nil
	}
	b.mu.Unlock()
	full.answer = b.store(rand.Text(), full.payload)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spare = full.payload
	if len(full.answer) > 0 && !bytes.Contains(full.answer, []byte(`"error"`)) {
		for _, sent := range full.sent {
			b.lastID[sent[0]] = sent[1]
		}
	}
	close(full.stored)
}

// overhear keeps a node's messages out of bundles until the result is called.
func (b *bundler) overhear(node string) (stop func()) {
	count := func(change int) {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.overheard[node] += change; b.overheard[node] == 0 {
			delete(b.overheard, node)
		}
	}
	count(1)
	return func() { count(-1) }
}

// holds reports whether a message was stored already, though its node missed the answer.
func (b *bundler) holds(node, id string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return id != "" && b.lastID[node] == id
}

func (m stored) isBundle() bool {
	return strings.HasSuffix(m.subject, "."+serviceSender+"."+bundleClass)
}

// parts yields each batch of events in a stored message, with the node that sent it.
// What is left of a bundle that cannot be split is given as an empty batch, which fails to decode.
func (m stored) parts() iter.Seq2[string, []byte] {
	return func(yield func(string, []byte) bool) {
		if !m.isBundle() {
			yield(senderNode(m.subject), m.data)
			return
		}
		for rest := m.data; len(rest) > 0; {
			node, n := protowire.ConsumeString(rest)
			batch, size := protowire.ConsumeBytes(rest[max(n, 0):])
			if node == "" || size < 0 {
				yield(bundleClass, nil)
				return
			}
			if rest = rest[n+size:]; (m.senders == nil || m.senders[node]) && !yield(node, batch) {
				return
			}
		}
	}
}
