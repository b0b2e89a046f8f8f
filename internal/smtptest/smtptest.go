// Package smtptest runs a small SMTP relay for tests.
package smtptest

import (
	"bytes"
	"crypto/tls"
	"encoding/pem"
	"io"
	"mime"
	"mime/multipart"
	"net"
	"net/http/httptest"
	"net/mail"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/emersion/go-sasl"
	"github.com/emersion/go-smtp"
	"go.uber.org/zap"
)

// Options choose what the relay offers.
type Options struct {
	// StartTLS offers an upgrade, and TLS encrypts from the first byte.
	StartTLS, TLS bool
	// Password, if set, is demanded of every sender.
	Password string
	// MailsPerConnection, if set, is how many it takes before it refuses the sender.
	MailsPerConnection int
}

// Mail is a message that the relay accepted.
type Mail struct {
	To        []string
	Encrypted bool
	// Nth counts the mails of its connection, from 1.
	Nth int
	// Greeting is the name that the sender gave for itself.
	Greeting string
	Header   mail.Header
	Subject  string
	// Parts maps each media type to its content. Base64 is left as it is.
	Parts map[string]string
}

// Server is a relay on loopback.
type Server struct {
	// URL is the value for email.smtp, and CAFile that for email.ca_file.
	URL, CAFile string

	password string
	most     int
	mu       sync.Mutex
	mails    []Mail
	codes    []int
}

// New starts a relay that stops with the test.
func New(t testing.TB, options Options) *Server {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := &Server{URL: "smtp://" + listener.Addr().String(), password: options.Password, most: options.MailsPerConnection}
	server := smtp.NewServer(smtp.BackendFunc(func(conn *smtp.Conn) (smtp.Session, error) { return &session{Server: s, conn: conn}, nil }))
	server.ErrorLog = zap.NewStdLog(zap.NewNop())
	if options.StartTLS || options.TLS {
		server.TLSConfig, s.CAFile = certificate(t)
	}
	if options.TLS {
		s.URL, listener = "smtps://"+listener.Addr().String(), tls.NewListener(listener, server.TLSConfig)
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() {
		server.Close()
		listener.Close()
	})
	return s
}

// certificate borrows the self-signed one that httptest has for loopback.
func certificate(t testing.TB) (*tls.Config, string) {
	lender := httptest.NewTLSServer(nil)
	defer lender.Close()
	path := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	return &tls.Config{Certificates: lender.TLS.Certificates}, path
}

// Fail refuses the next recipients, one for each reply code.
func (s *Server) Fail(codes ...int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.codes = append(s.codes, codes...)
}

// Mails lists what was accepted, oldest first.
func (s *Server) Mails() []Mail {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.mails)
}

type session struct {
	*Server
	conn     *smtp.Conn
	signedIn bool
	begun    int
	to       []string
}

func (s *session) Reset()                   { s.to = nil }
func (s *session) Logout() error            { return nil }
func (s *session) AuthMechanisms() []string { return []string{sasl.Plain} }

func (s *session) Auth(string) (sasl.Server, error) {
	return sasl.NewPlainServer(func(_, _, password string) error {
		s.signedIn = password == s.password
		if !s.signedIn {
			return smtp.ErrAuthFailed
		}
		return nil
	}), nil
}

func (s *session) Mail(string, *smtp.MailOptions) error {
	if s.password != "" && !s.signedIn {
		return smtp.ErrAuthRequired
	}
	if s.begun++; s.most > 0 && s.begun > s.most {
		return &smtp.SMTPError{Code: 554, Message: "too many messages in this connection"}
	}
	return nil
}

func (s *session) Rcpt(to string, _ *smtp.RcptOptions) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.codes) > 0 {
		code := s.codes[0]
		s.codes = s.codes[1:]
		return &smtp.SMTPError{Code: code, Message: "recipient refused"}
	}
	s.to = append(s.to, to)
	return nil
}

func (s *session) Data(r io.Reader) error {
	raw, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	parsed, err := mail.ReadMessage(bytes.NewReader(raw))
	if err != nil {
		return err
	}
	m := Mail{Nth: s.begun, Greeting: s.conn.Hostname(), To: s.to, Header: parsed.Header, Parts: map[string]string{}}
	_, m.Encrypted = s.conn.TLSConnectionState()
	if m.Subject, err = new(mime.WordDecoder).DecodeHeader(m.Header.Get("Subject")); err != nil {
		return err
	}
	m.readPart(m.Header.Get("Content-Type"), parsed.Body)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mails = append(s.mails, m)
	return nil
}

func (m *Mail) readPart(contentType string, body io.Reader) {
	media, params, _ := mime.ParseMediaType(contentType)
	if !strings.HasPrefix(media, "multipart/") {
		content, _ := io.ReadAll(body)
		m.Parts[media] = string(content)
		return
	}
	parts := multipart.NewReader(body, params["boundary"])
	for part, err := parts.NextPart(); err == nil; part, err = parts.NextPart() {
		m.readPart(part.Header.Get("Content-Type"), part)
	}
}
