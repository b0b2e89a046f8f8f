// Package email sends messages through an SMTP relay, as text and HTML, threaded by incident.
package email

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/mail"
	"os"
	"time"

	gomail "github.com/wneessen/go-mail"

	"github.com/jobwatch-hpc/jobwatch/alerting/channel"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
)

const stepTimeout = 20 * time.Second

var tlsPolicies = map[string]gomail.TLSPolicy{
	"": gomail.TLSOpportunistic, "auto": gomail.TLSOpportunistic, "required": gomail.TLSMandatory, "off": gomail.NoTLS,
}

// Channel sends mail, over a new connection for each message except in a storm.
type Channel struct {
	relay   relay
	from    *mail.Address
	tls     *tls.Config
	options []gomail.Option
	pool    pool
}

// New reads the password and the certificates.
func New(s Settings) (*Channel, error) {
	relay, err := s.relay()
	if err = cmp.Or(err, s.Validate()); err != nil {
		return nil, fmt.Errorf("email: %w", err)
	}
	host, _ := os.Hostname()
	from, err := mail.ParseAddress(cmp.Or(s.From, "jobwatch@"+cmp.Or(s.Domain, host, "localhost")))
	if err != nil {
		return nil, fmt.Errorf("email.from: %w", err)
	}
	from.Name = cmp.Or(from.Name, "jobwatch")
	c := &Channel{relay: relay, from: from, tls: &tls.Config{ServerName: relay.host, MinVersion: tls.VersionTLS12}}
	if s.CAFile != "" {
		pem, err := os.ReadFile(s.CAFile)
		if err != nil {
			return nil, fmt.Errorf("email.ca_file: %w", err)
		}
		c.tls.RootCAs = x509.NewCertPool()
		if !c.tls.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("email.ca_file: %s holds no PEM certificate", s.CAFile)
		}
	} else if relay.local() {
		// A host's own relay usually has a self-signed certificate, and no network lies between us.
		c.tls.InsecureSkipVerify = true
	}
	c.options = []gomail.Option{
		gomail.WithPort(relay.port), gomail.WithTimeout(stepTimeout), gomail.WithTLSConfig(c.tls),
		gomail.WithTLSPolicy(tlsPolicies[s.StartTLS]), gomail.WithoutNoop(), gomail.WithoutRset(), gomail.WithHELO(s.greeting(host)),
	}
	if relay.tls {
		c.options = append(c.options, gomail.WithSSL())
	}
	if s.User != "" {
		password, err := channel.ReadSecret("email.password_file", s.PasswordFile)
		if err != nil {
			return nil, err
		}
		// PLAIN and LOGIN refuse to run unencrypted, except on this host.
		c.options = append(c.options, gomail.WithUsername(s.User), gomail.WithPassword(password),
			gomail.WithOpportunisticSMTPAuth(gomail.SMTPAuthPlain, gomail.SMTPAuthLogin, gomail.SMTPAuthSCRAMSHA256, gomail.SMTPAuthCramMD5))
	}
	return c, nil
}

func (r relay) local() bool { return r.host == "localhost" || net.ParseIP(r.host).IsLoopback() }

// Check connects and signs in.
func (c *Channel) Check(ctx context.Context) error {
	conn, err := c.connect(ctx)
	if err == nil {
		conn.close(ctx)
	}
	return err
}

// Send sends one mail.
func (c *Channel) Send(ctx context.Context, m message.Message, thread channel.Thread) (channel.Thread, error) {
	if message.Quiet(m.Delivery) {
		return thread, nil
	}
	letter, err := c.letter(ctx, m, thread["message_id"])
	if err != nil {
		return thread, channel.Permanent(err)
	}
	err = c.transmit(ctx, letter, m.Crowded)
	// Once the relay has accepted the mail, trouble in saying goodbye must not repeat it.
	if err != nil && !letter.IsDelivered() {
		if refusal, ok := errors.AsType[*gomail.SendError](err); ok && refusal.ErrorCode() >= 500 {
			err = channel.Permanent(err)
		}
		return thread, err
	}
	return channel.Thread{"message_id": cmp.Or(thread["message_id"], letter.GetMessageID())}, nil
}
