// Package bus is jobwatch's transport and its only store: NATS JetStream, embedded or external.
// It offers streams of events for each cluster, typed key-value buckets, stored objects and
// leases. No other package imports NATS.
package bus

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/internal/wait"
)

const (
	// formatVersion covers the names of streams and subjects, and what the buckets hold.
	formatVersion = 1
	// requestTimeout bounds one attempt, so that a dead server costs seconds.
	requestTimeout = 4 * time.Second

	leasesBucket, membersBucket = "leases", "members"
	// relaxedKey marks a stream that an embedded server need not sync, wherever it is restored.
	relaxedKey = "jobwatch_relaxed"
	// configKey holds a digest of the configuration that jobwatch last gave a stream.
	configKey = "jobwatch_config"
)

// Options say where the bus keeps its data.
type Options struct {
	Settings Settings
	// Dir is the data directory of the embedded server. One process uses it at a time.
	Dir string
	// LeaseTTL is how long a standby waits for a silent holder, by default 10 s.
	LeaseTTL time.Duration
	Log      *zap.Logger
}

// Bus is one process's connection, with the embedded server if there is one.
type Bus struct {
	settings Settings
	log      *zap.Logger
	process  string
	embedded *embedded
	conn     *nats.Conn
	js       jetstream.JetStream
	replicas int
	unlock   func()
	format   *KV[int]

	leaseTTL   time.Duration
	leases     *KV[string]
	members    *KV[bool]
	held       atomic.Int32
	checking   sync.WaitGroup
	writesFail atomic.Bool

	authenticator atomic.Pointer[Authenticator]
	nodeSlots     chan struct{}
	listeners     listeners
	// bundlers has a []*bundler for each cluster of an embedded server.
	bundlers sync.Map
	// defaultCluster is the process's own cluster.
	defaultCluster atomic.Pointer[string]
	// life ends when the bus is closed.
	life    context.Context
	end     context.CancelFunc
	closing sync.Once
}

// Open starts or joins NATS, and checks the data's format. It waits for an external cluster until ctx ends.
func Open(ctx context.Context, o Options) (*Bus, error) {
	b, err := connect(ctx, o)
	if err != nil {
		return nil, err
	}
	if err := b.prepare(ctx); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func connect(ctx context.Context, o Options) (*Bus, error) {
	if err := o.Settings.Validate(); err != nil {
		return nil, fmt.Errorf("nats: %w", err)
	}
	b := newBus(o)
	var err error
	if b.external() {
		err = b.join(ctx)
	} else {
		err = b.embed(o.Dir)
	}
	if err == nil {
		b.js, err = jetstream.New(b.conn, jetstream.WithDefaultTimeout(requestTimeout))
	}
	if err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func newBus(o Options) *Bus {
	host, _ := os.Hostname()
	life, end := context.WithCancel(context.Background())
	return &Bus{
		life: life, end: end, nodeSlots: make(chan struct{}, nodeSlots), listeners: listeners{byNode: map[NodeIdentity][]*func(Look){}},
		settings: o.Settings, log: cmp.Or(o.Log, zap.NewNop()), replicas: 1,
		process:  fmt.Sprintf("%s/%d/%s", host, os.Getpid(), rand.Text()[:6]),
		leaseTTL: cmp.Or(o.LeaseTTL, 10*time.Second),
	}
}

func (b *Bus) external() bool { return len(b.settings.URLs) > 0 }

func (b *Bus) embed(dir string) (err error) {
	if b.unlock, err = LockDir(dir); err != nil {
		return err
	}
	if b.embedded, err = startEmbedded(b.settings, dir, b.log); err != nil {
		return err
	}
	if b.conn, err = b.embedded.connect(b.log); err != nil {
		return fmt.Errorf("embedded NATS: %w", err)
	}
	return b.embedded.writeAddress(dir)
}

// reconnectOptions makes a client reconnect for ever. While it is disconnected a publish fails and is not buffered,
// because a buffered message would carry a stale Sent time.
func reconnectOptions(log *zap.Logger) []nats.Option {
	var last atomic.Value
	warn := func(_ *nats.Conn, err error) {
		if err == nil || last.Swap(err.Error()) == err.Error() {
			return
		}
		if errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), looksSubject) {
			log.Info("the server is too old to ask for stacks")
		} else {
			log.Warn("trouble with the connection to the bus", zap.Error(err))
		}
	}
	connected := func(*nats.Conn) {
		last.Store("")
		log.Info("connected to the bus")
	}
	return []nats.Option{
		nats.MaxReconnects(-1), nats.RetryOnFailedConnect(true), nats.IgnoreAuthErrorAbort(), nats.ReconnectBufSize(-1),
		nats.DisconnectErrHandler(warn), nats.ReconnectErrHandler(warn),
		nats.ConnectHandler(connected), nats.ReconnectHandler(connected),
		nats.ErrorHandler(func(c *nats.Conn, _ *nats.Subscription, err error) { warn(c, err) }),
	}
}

func (b *Bus) prepare(ctx context.Context) (err error) {
	if b.format, err = OpenKV[int](ctx, b, Bucket{Name: "format"}); err != nil {
		return err
	}
	version, err := b.format.Once(ctx, "version", formatVersion)
	if err != nil {
		return err
	}
	if version != formatVersion {
		return fmt.Errorf("the stored data has format %d, and this jobwatch reads format %d", version, formatVersion)
	}
	if _, err = b.conn.Subscribe(looksSubject, b.listeners.pass); err != nil {
		return err
	}
	if b.leases, err = OpenKV[string](ctx, b, Bucket{Name: leasesBucket, ephemeral: true}); err != nil {
		return err
	}
	b.members, err = OpenKV[bool](ctx, b, Bucket{Name: membersBucket, TTL: b.leaseTTL, ephemeral: true})
	if err == nil && b.external() {
		b.checking.Go(b.checkWrites)
	}
	return err
}

// checkWrites keeps testing that writes succeed, and reconnects if not. A NATS server that is cut off from its peers
// still takes connections and answers reads, so the client would not leave it otherwise.
func (b *Bus) checkWrites() {
	for wait.Sleep(b.life, b.leaseTTL/5) {
		ctx, cancel := context.WithTimeout(b.life, b.leaseTTL)
		err := b.members.Put(ctx, b.process, true)
		cancel()
		b.writesFail.Store(err != nil)
		if err != nil && b.life.Err() == nil && b.conn.IsConnected() {
			b.log.Warn("the NATS server stores nothing, so another is tried", zap.Error(err))
			_ = b.conn.ForceReconnect() // It fails only on a closed connection.
		}
	}
}

// Connected reports whether NATS can be reached now, and has lately stored a write.
func (b *Bus) Connected() bool { return b.conn.IsConnected() && !b.writesFail.Load() }

// Close disconnects the nodes and stops the embedded server, which writes out all that it holds.
func (b *Bus) Close() {
	b.closing.Do(func() {
		b.end()
		b.checking.Wait()
		if b.conn != nil {
			b.conn.Close()
		}
		if b.embedded != nil {
			b.embedded.close()
		}
		if b.unlock != nil {
			b.unlock()
		}
	})
}

// ensureStream makes the stream or brings its limits up to date. Relaxed storage skips the sync of
// each write, which only the embedded server does: replicas are what keeps an external stream safe.
func (b *Bus) ensureStream(ctx context.Context, config jetstream.StreamConfig, relaxed bool) error {
	config.Replicas, config.AllowDirect = b.replicas, true
	config.Metadata = map[string]string{}
	if relaxed {
		config.Metadata[relaxedKey] = "yes"
		if !b.external() {
			config.PersistMode = jetstream.AsyncPersistMode
		}
	}
	wanted, _ := json.Marshal(config) // It is plain data.
	config.Metadata[configKey] = fmt.Sprintf("%x", sha256.Sum256(wanted))
	err := retry(ctx, func(ctx context.Context) error {
		// An update costs every replica a sync, and holds up the others, even when it changes nothing.
		stream, err := b.js.Stream(ctx, config.Name)
		if err == nil {
			if has := stream.CachedInfo().Config; has.Metadata[configKey] != config.Metadata[configKey] || has.Replicas != config.Replicas {
				_, err = b.js.UpdateStream(ctx, config)
			}
		} else if errors.Is(err, jetstream.ErrStreamNotFound) {
			_, err = b.js.CreateOrUpdateStream(ctx, config)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("stream %s: %w", config.Name, err)
	}
	return nil
}

func (b *Bus) join(ctx context.Context) error {
	options, err := b.settings.clientOptions()
	if err != nil {
		return err
	}
	options = append(options, nats.Name("jobwatch "+b.process), nats.PingInterval(2*time.Second), nats.MaxPingsOutstanding(2),
		nats.ReconnectWait(500*time.Millisecond))
	if b.conn, err = nats.Connect(strings.Join(b.settings.URLs, ","), append(options, reconnectOptions(b.log)...)...); err != nil {
		return fmt.Errorf("nats: %w", err)
	}
	for !b.conn.IsConnected() {
		if !wait.Sleep(ctx, 50*time.Millisecond) {
			return fmt.Errorf("no server in nats.urls could be reached: %w", cmp.Or(b.conn.LastError(), ctx.Err()))
		}
	}
	b.replicas = max(b.settings.Replicas, 1)
	if b.settings.Replicas == 0 && b.conn.ConnectedClusterName() != "" {
		b.replicas = 3
	}
	return nil
}

func (s Settings) clientOptions() ([]nats.Option, error) {
	var options []nats.Option
	if s.CredentialsFile != "" {
		options = append(options, nats.UserCredentials(s.CredentialsFile))
	}
	if s.TokenFile != "" {
		token, err := os.ReadFile(s.TokenFile)
		if err != nil {
			return nil, fmt.Errorf("nats.token_file: %w", err)
		}
		options = append(options, nats.Token(strings.TrimSpace(string(token))))
	}
	remote := slices.ContainsFunc(s.URLs, func(address string) bool {
		if !strings.Contains(address, "://") {
			address = "nats://" + address
		}
		u, err := url.Parse(address)
		return err != nil || !isLoopback(u.Hostname())
	})
	if !s.TLS.Disabled && (remote || s.TLS != TLS{}) {
		config, err := s.TLS.Config()
		if err != nil {
			return nil, fmt.Errorf("nats.tls: %w", err)
		}
		options = append(options, nats.Secure(config))
	}
	return options, nil
}
