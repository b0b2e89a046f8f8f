package bus

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/internal/wait"
)

// embedded is the NATS server inside this process. It admits only the holder of a secret that is new at each start.
type embedded struct {
	server      *server.Server
	secret      string
	certificate []byte
	dir, boot   string
	log         *serverLog

	stocking sync.Mutex
	// counted is what the server held when it was last asked.
	counted map[string]stock
	closed  bool
}

func startEmbedded(s Settings, dir string, log *zap.Logger) (*embedded, error) {
	options, err := s.serverOptions(dir)
	if err != nil {
		return nil, err
	}
	if err := auditStore(dir, log); err != nil {
		return nil, err
	}
	logger := &serverLog{SugaredLogger: log.Named("nats").WithOptions(zap.AddStacktrace(zap.FatalLevel)).Sugar()}
	e := &embedded{secret: rand.Text(), dir: dir, boot: bootID(), log: logger}
	options.Authorization = e.secret
	if options.TLSConfig != nil {
		e.certificate = options.TLSConfig.Certificates[0].Certificate[0]
	}
	if e.server, err = server.NewServer(options); err != nil {
		return nil, fmt.Errorf("embedded NATS: %w", err)
	}
	e.server.SetLogger(logger, false, false)
	e.server.Start()
	for !e.server.ReadyForConnections(100*time.Millisecond) || logger.fatal.Load() != nil {
		if reason := logger.fatal.Load(); reason != nil {
			e.close()
			return nil, fmt.Errorf("embedded NATS: %s", *reason)
		}
	}
	return e, nil
}

func (e *embedded) connect(log *zap.Logger) (*nats.Conn, error) {
	quiet := log.WithOptions(zap.IncreaseLevel(max(log.Level(), zap.WarnLevel)))
	return nats.Connect("", append(reconnectOptions(quiet),
		nats.InProcessServer(e.server), nats.Token(e.secret), nats.Timeout(time.Minute), nats.RetryOnFailedConnect(false))...)
}

func (s Settings) serverOptions(dir string) (*server.Options, error) {
	options := &server.Options{
		ServerName: "jobwatch", NoSigs: true, NoLog: true, AuthTimeout: 10, WriteDeadline: time.Minute,
		JetStream: true, StoreDir: dir, SyncAlways: true, DisableJetStreamBanner: true,
		// Every node and every reply has a subject of its own, so the subject cache would never be hit.
		NoSublistCache: true,
		// Each stream has its own cap. By default NATS would refuse caps whose sum exceeds the disk's free space.
		JetStreamMaxStore: 1 << 60, JetStreamMaxMemory: 1 << 30,
	}
	host, port, _ := net.SplitHostPort(s.listen())
	number, err := strconv.Atoi(port)
	if err != nil {
		return nil, fmt.Errorf("nats.listen: port %q is not a number", port)
	}
	options.Host, options.Port = host, cmp.Or(number, server.RANDOM_PORT)
	if s.TLS.Disabled || isLoopback(host) && s.TLS.CertFile == "" {
		return options, nil
	}
	if s.TLS.CertFile == "" {
		return nil, errors.New("nats.listen is beyond loopback: set nats.tls.cert_file and key_file, or nats.tls.disabled")
	}
	options.TLSConfig, err = s.TLS.Config()
	return options, err
}

// AwaitFailure returns when the embedded store has broken, or nil when ctx ends. After a failed write,
// as on a full disk, a stream refuses all others until the server is started again. Until then it keeps the inventory.
func (b *Bus) AwaitFailure(ctx context.Context) error {
	if b.embedded == nil {
		return nil
	}
	return awaitFailure(ctx, &b.embedded.log.writeError, func() string {
		complaint := b.embedded.complaint()
		if complaint == "" {
			b.embedded.takeStock()
		}
		return complaint
	})
}

func (e *embedded) complaint() string {
	if failed := cmp.Or(e.log.writeError.Load(), e.log.fatal.Load()); failed != nil {
		return *failed
	}
	return e.server.Healthz(nil).Error
}

const (
	healthEvery = 2 * time.Second
	// maxFailures allows for a stream that is being made, which looks broken for a moment.
	maxFailures = 3
	// maxUnanswered allows for a slow disk. It counts checks and not time, so that a process that was paused does not fail on waking.
	maxUnanswered = 8
)

// ErrUnresponsive is the failure of a store that will not close either.
var ErrUnresponsive = errors.New("it has not answered a health check")

// awaitFailure runs the check in a goroutine, since it may never return: when a write fails during a purge,
// NATS 2.15 deadlocks with the stream's lock held. A failed write that was logged needs no check to confirm it.
func awaitFailure(ctx context.Context, writeError *atomic.Pointer[string], checkHealth func() string) error {
	answers := make(chan string, 1)
	ask := func() { answers <- checkHealth() }
	go ask()
	for failures, unanswered := 0, 0; wait.Sleep(ctx, healthEvery); {
		if failed := writeError.Load(); failed != nil {
			return errors.New(*failed)
		}
		select {
		case answer := <-answers:
			unanswered = 0
			failures++
			if answer == "" {
				failures = 0
			} else if failures == maxFailures {
				return errors.New(answer)
			}
			go ask()
		default:
			unanswered++
			if unanswered == maxUnanswered {
				return fmt.Errorf("%w for %s", ErrUnresponsive, maxUnanswered*healthEvery)
			}
		}
	}
	return nil
}

// address lets a backup reach the running server. Its file is as private as the data beside it.
type address struct {
	URL   string `json:"url"`
	Token string `json:"token"`
	// Certificate is the server's own, if it uses TLS.
	Certificate []byte `json:"certificate,omitempty"`
}

const addressFile = "nats.json"

func (e *embedded) writeAddress(dir string) error {
	content, err := json.Marshal(address{URL: e.server.ClientURL(), Token: e.secret, Certificate: e.certificate})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, addressFile), content, 0o600)
}

func readAddress(dir string) (a address, err error) {
	content, err := os.ReadFile(filepath.Join(dir, addressFile))
	return a, cmp.Or(err, json.Unmarshal(content, &a))
}

// close leaves an exact inventory, unless a write has failed.
func (e *embedded) close() {
	e.stocking.Lock()
	defer e.stocking.Unlock()
	e.closed = true
	var held map[string]stock
	if e.complaint() == "" {
		held = e.count()
	}
	e.server.Shutdown()
	e.server.WaitForShutdown()
	if held == nil || e.log.writeError.Load() != nil {
		return
	}
	// Messages may have expired since they were counted, so the files have the last word.
	for name, s := range held {
		s.Blocks, _ = listBlocks(e.dir, name)
		held[name] = s
	}
	e.writeInventory(inventory{Streams: held, Closed: true})
}

// failedWrite is how NATS says that a stream, or all of them, will take no more.
var failedWrite = regexp.MustCompile(`(?i)critical write error|will be disabled|no space left on device|disk quota exceeded`)

// serverLog passes the server's complaints to zap, and keeps a fatal one from ending the process.
type serverLog struct {
	*zap.SugaredLogger
	fatal, writeError atomic.Pointer[string]
}

func (l *serverLog) Noticef(format string, v ...any) { l.Debugf(format, v...) }
func (l *serverLog) Tracef(string, ...any)           {}
func (l *serverLog) Errorf(format string, v ...any) {
	if text := fmt.Sprintf(format, v...); failedWrite.MatchString(text) {
		l.writeError.CompareAndSwap(nil, &text)
	}
	l.SugaredLogger.Errorf(format, v...)
}

func (l *serverLog) Fatalf(format string, v ...any) {
	l.fatal.Store(new(fmt.Sprintf(format, v...)))
	l.Errorf(format, v...)
}

// errLocked means that a running server has the data directory.
var errLocked = errors.New("another jobwatch is using this data directory")

// LockDir keeps other processes out of the directory until the result is called, or this one dies.
func LockDir(dir string) (unlock func(), err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(dir, "lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		file.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			err = errLocked
		}
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	return func() { file.Close() }, nil
}
