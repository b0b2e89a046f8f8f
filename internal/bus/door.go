package bus

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"go.uber.org/zap"
)

// NodeIdentity is whom a node's token stands for. An empty Cluster is the server's own.
type NodeIdentity struct{ Cluster, Node string }

// Authenticator checks a node's token. It returns an error for any other token.
type Authenticator func(token string) (NodeIdentity, error)

// SetAuthenticator lets nodes in. Until it is called, none can connect.
func (b *Bus) SetAuthenticator(a Authenticator) { b.door.authenticator.Store(&a) }

// door is the NATS server inside this process, which nodes connect to. It holds the data, or it
// holds nothing and relays to the external cluster, so that nodes have the same rights either way.
type door struct {
	server      *server.Server
	conn        *nats.Conn
	secret      string
	certificate []byte
	// nodes is an account of their own. A node chooses where the reply to its publish goes,
	// and there it cannot choose a subject that is stored.
	nodes         atomic.Pointer[server.Account]
	authenticator atomic.Pointer[Authenticator]
	home          atomic.Pointer[string]
}

// openDoor starts the server, with JetStream if it is given a directory.
func openDoor(s Settings, dir string, log *zap.Logger) (*door, error) {
	d := &door{secret: rand.Text()}
	options, err := s.serverOptions(dir)
	if err != nil {
		return nil, err
	}
	options.CustomClientAuthentication = d
	if options.TLSConfig != nil {
		d.certificate = options.TLSConfig.Certificates[0].Certificate[0]
	}
	if d.server, err = server.NewServer(options); err != nil {
		return nil, fmt.Errorf("embedded NATS: %w", err)
	}
	logger := &serverLog{SugaredLogger: log.Named("nats").WithOptions(zap.AddStacktrace(zap.FatalLevel)).Sugar()}
	d.server.SetLogger(logger, false, false)
	d.server.Start()
	if err := d.admit(logger, log); err != nil {
		d.close()
		return nil, fmt.Errorf("embedded NATS: %w", err)
	}
	return d, nil
}

func (s Settings) serverOptions(dir string) (*server.Options, error) {
	options := &server.Options{
		ServerName: "jobwatch", NoSigs: true, NoLog: true, DontListen: dir == "", AuthTimeout: 10,
		JetStream: dir != "", StoreDir: dir, SyncAlways: true, DisableJetStreamBanner: true,
		// Each stream has its own cap. Without this one, their sum is held against the disk's free space.
		JetStreamMaxStore: 1 << 60, JetStreamMaxMemory: 1 << 30,
	}
	host, port, _ := net.SplitHostPort(s.listen())
	number, err := strconv.Atoi(port)
	if err != nil {
		return nil, fmt.Errorf("nats.listen: port %q is not a number", port)
	}
	options.Host, options.Port = host, cmp.Or(number, server.RANDOM_PORT)
	if s.TLS.Disabled || Loopback(host) && s.TLS.CertFile == "" {
		return options, nil
	}
	if s.TLS.CertFile == "" {
		return nil, errors.New("nats.listen is beyond loopback: set nats.tls.cert_file and key_file, or nats.tls.disabled")
	}
	options.TLSConfig, err = s.TLS.Config()
	return options, err
}

func (d *door) admit(logger *serverLog, log *zap.Logger) error {
	for !d.server.ReadyForConnections(100*time.Millisecond) || logger.fatal.Load() != nil {
		if reason := logger.fatal.Load(); reason != nil {
			return errors.New(*reason)
		}
	}
	nodes, err := d.server.RegisterAccount("nodes")
	if err != nil {
		return err
	}
	service := d.server.GlobalAccount()
	if err := service.AddServiceExport(everySubject, nil); err != nil {
		return err
	}
	if err := nodes.AddServiceImport(service, everySubject, everySubject); err != nil {
		return err
	}
	d.nodes.Store(nodes)
	quiet := log.WithOptions(zap.IncreaseLevel(max(log.Level(), zap.WarnLevel)))
	d.conn, err = nats.Connect("", append(persistent(quiet), nats.InProcessServer(d.server), nats.Token(d.secret), nats.Timeout(time.Minute),
		nats.RetryOnFailedConnect(false))...)
	return err
}

// Check admits the service by its secret, and a node to its own subjects.
func (d *door) Check(client server.ClientAuthentication) bool {
	token := client.GetOpts().Token
	if subtle.ConstantTimeCompare([]byte(token), []byte(d.secret)) == 1 {
		client.RegisterUser(&server.User{Username: serviceSender, Account: d.server.GlobalAccount()})
		return true
	}
	who, err := d.identify(token)
	if err != nil {
		return false
	}
	from := sender(who.Node)
	client.RegisterUser(&server.User{Username: from, Account: d.nodes.Load(), Permissions: &server.Permissions{
		Publish: &server.SubjectPermission{Allow: []string{
			factsSubject(who.Cluster, from), samplesSubject(who.Cluster, partition(who.Node), from, "*"),
		}},
		Subscribe: &server.SubjectPermission{Allow: []string{inbox(token) + ".>"}},
	}})
	return true
}

var errNotReady = errors.New("the server is still starting")

func (d *door) identify(token string) (NodeIdentity, error) {
	authenticate, home := d.authenticator.Load(), d.home.Load()
	if authenticate == nil || home == nil {
		return NodeIdentity{}, errNotReady
	}
	who, err := (*authenticate)(token)
	if err == nil && who.Node == "" {
		err = errors.New("the token is not a node's")
	}
	who.Cluster = cmp.Or(who.Cluster, *home)
	return who, err
}

// inbox is where the holder of a token, and nobody else, gets replies.
func inbox(token string) string {
	sum := sha256.Sum256([]byte("inbox " + token))
	return "_INBOX_" + hex.EncodeToString(sum[:8])
}

// relayTo passes the nodes' messages to the external cluster, and its acknowledgements back.
// What is lost on the way is not acknowledged, so the node sends it again.
func (d *door) relayTo(external *nats.Conn) error {
	replies := external.NewInbox() + "."
	if _, err := external.Subscribe(replies+">", func(ack *nats.Msg) {
		_ = d.conn.Publish(strings.TrimPrefix(ack.Subject, replies), ack.Data)
	}); err != nil {
		return err
	}
	if _, err := d.conn.Subscribe(everySubject, func(m *nats.Msg) {
		header := nats.Header{jetstream.MsgIDHeader: {m.Header.Get(jetstream.MsgIDHeader)}}
		_ = external.PublishMsg(&nats.Msg{Subject: m.Subject, Reply: replies + cmp.Or(m.Reply, "none"), Header: header, Data: m.Data})
	}); err != nil {
		return err
	}
	return d.conn.Flush()
}

// address lets a backup reach the running server. Its file is as private as the data beside it.
type address struct {
	URL   string `json:"url"`
	Token string `json:"token"`
	// Certificate is the server's own, if it uses TLS.
	Certificate []byte `json:"certificate,omitempty"`
}

const addressFile = "nats.json"

func (d *door) leaveAddress(dir string) error {
	content, err := json.Marshal(address{URL: d.server.ClientURL(), Token: d.secret, Certificate: d.certificate})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, addressFile), content, 0o600)
}

func (d *door) close() {
	if d.conn != nil {
		d.conn.Close()
	}
	d.server.Shutdown()
	d.server.WaitForShutdown()
}

// serverLog passes the server's complaints to zap, and keeps a fatal one from ending the process.
type serverLog struct {
	*zap.SugaredLogger
	fatal atomic.Pointer[string]
}

func (l *serverLog) Noticef(format string, v ...any) { l.Debugf(format, v...) }
func (l *serverLog) Tracef(string, ...any)           {}
func (l *serverLog) Fatalf(format string, v ...any) {
	l.fatal.Store(new(fmt.Sprintf(format, v...)))
	l.Errorf(format, v...)
}
