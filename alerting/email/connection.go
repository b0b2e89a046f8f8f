package email

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	gomail "github.com/wneessen/go-mail"
	"github.com/wneessen/go-mail/smtp"
)

const (
	// idleTime is how long a connection waits for a storm's next mail.
	idleTime = 2 * time.Second
	// mailsPerConnection is within what relays commonly allow.
	mailsPerConnection = 20
)

// connection is ready for mail.
type connection struct {
	client *gomail.Client
	smtp   *smtp.Client
	// cut closes it with no goodbye.
	cut   func()
	mails int
	// idle closes it while it is in a pool.
	idle *time.Timer
}

// connect greets the relay and signs in. A failure is never permanent: it concerns every
// recipient alike, and the mail should go once the relay or the settings are mended.
func (c *Channel) connect(ctx context.Context) (*connection, error) {
	// The library heeds ctx only while it dials, and leaves a connection open when the greeting fails.
	life, cut := context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, cut)()
	dial := func(dialing context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(dialing, network, address)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(life, func() { conn.Close() })
		if c.relay.tls {
			return tls.Client(conn, c.tls), nil
		}
		return conn, nil
	}
	client, err := gomail.NewClient(c.relay.host, append([]gomail.Option{gomail.WithDialContextFunc(dial)}, c.options...)...)
	var conn *smtp.Client
	if err == nil {
		conn, err = client.DialToSMTPClientWithContext(ctx)
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		err = fmt.Errorf("%w: put the certificate of the relay's authority in email.ca_file", err)
	}
	if err != nil {
		cut()
		return nil, fmt.Errorf("mail relay %s:%d: %w", c.relay.host, c.relay.port, err)
	}
	return &connection{client: client, smtp: conn, cut: cut}, nil
}

func (c *connection) close(ctx context.Context) {
	defer context.AfterFunc(ctx, c.cut)()
	_ = c.client.CloseWithSMTPClient(c.smtp) // Trouble in saying goodbye harms nothing.
	c.cut()
}

// pool keeps connections between the mails of a storm, since a greeting, TLS and a sign-in take longer than a mail.
type pool struct {
	mu   sync.Mutex
	idle []*connection
}

// take returns nil if none is idle.
func (p *pool) take() *connection {
	p.mu.Lock()
	defer p.mu.Unlock()
	for n, c := range slices.Backward(p.idle) {
		if c.idle.Stop() {
			p.idle = slices.Delete(p.idle, n, n+1)
			return c
		}
	}
	return nil
}

func (p *pool) keep(c *connection) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, c)
	c.idle = time.AfterFunc(idleTime, func() {
		p.mu.Lock()
		p.idle = slices.DeleteFunc(p.idle, func(other *connection) bool { return other == c })
		p.mu.Unlock()
		ctx, cancel := context.WithTimeout(context.Background(), idleTime)
		defer cancel()
		c.close(ctx)
	})
}

// transmit sends a letter. With share it uses a connection of the pool, and leaves its own there.
func (c *Channel) transmit(ctx context.Context, letter *gomail.Msg, share bool) error {
	over := func(conn *connection) error {
		stop := context.AfterFunc(ctx, conn.cut)
		err := conn.client.SendWithSMTPClient(conn.smtp, letter)
		if conn.mails++; stop() && err == nil && share && conn.mails < mailsPerConnection {
			c.pool.keep(conn)
		} else {
			conn.close(ctx)
		}
		return err
	}
	if share {
		if conn := c.pool.take(); conn != nil {
			// The relay may have hung up, or take no more on one connection. Before the mail's text, a new try repeats nothing.
			err := over(conn)
			refusal, ok := errors.AsType[*gomail.SendError](err)
			if !ok || !slices.Contains([]gomail.SendErrReason{gomail.ErrConnCheck, gomail.ErrSMTPMailFrom, gomail.ErrSMTPRcptTo}, refusal.Reason) {
				return err
			}
		}
	}
	conn, err := c.connect(ctx)
	if err != nil {
		return err
	}
	return over(conn)
}
