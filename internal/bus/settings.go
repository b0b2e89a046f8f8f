package bus

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"time"
)

// Settings are the keys under "nats". The zero value embeds a server that listens on loopback.
type Settings struct {
	// URLs are the servers of an external NATS cluster. With none, jobwatch embeds a server.
	URLs []string `yaml:"urls"`
	// CredentialsFile is a .creds file for the external cluster. A user and password can go in the URLs.
	CredentialsFile string `yaml:"credentials_file"`
	// TokenFile holds a token for the external cluster.
	TokenFile string `yaml:"token_file"`
	// Replicas is the number of copies of each stream in the external cluster: by default 3, or 1 on a lone server.
	Replicas int `yaml:"replicas"`
	// Listen is the embedded server's address, by default a free port on loopback. Only a backup uses it.
	Listen string `yaml:"listen"`
	// TLS secures the embedded server beyond loopback, or the connection to the external cluster.
	TLS TLS `yaml:"tls"`

	// BufferAge is how long samples are kept, by default 6 hours.
	BufferAge time.Duration `yaml:"buffer_age"`
	// BufferMiB caps each cluster's samples before compression, by default at 4096.
	BufferMiB int64 `yaml:"buffer_mib"`
	// Shards is the number of sample streams of a cluster, by default 4. It is fixed at the cluster's first start.
	Shards int `yaml:"shards"`
}

// Validate says which setting cannot work.
func (s Settings) Validate() error {
	switch {
	case s.Replicas < 0 || s.Replicas > 5:
		return errors.New("replicas must be from 1 to 5")
	case s.Replicas > 1 && len(s.URLs) == 0:
		return errors.New("replicas needs urls: the embedded server keeps one copy")
	case s.Listen != "" && len(s.URLs) > 0:
		return errors.New("listen is for the embedded server, and cannot go with urls")
	case s.Shards < 0 || s.Shards > partitions:
		return fmt.Errorf("shards must be from 1 to %d", partitions)
	case s.BufferAge != 0 && s.BufferAge < duplicateWindow:
		return fmt.Errorf("buffer_age must be at least %s", duplicateWindow)
	case s.BufferMiB < 0 || s.BufferMiB > 1<<30:
		return errors.New("buffer_mib must be from 1 to 1073741824")
	}
	if _, _, err := net.SplitHostPort(s.listen()); err != nil {
		return fmt.Errorf("listen must be HOST:PORT: %w", err)
	}
	return nil
}

func (s Settings) listen() string { return cmp.Or(s.Listen, "127.0.0.1:0") }

// TLS names the files of one end of a connection.
type TLS struct {
	// Disabled allows plain text beyond loopback.
	Disabled bool `yaml:"disabled"`
	// CertFile is this end's certificate, in PEM.
	CertFile string `yaml:"cert_file"`
	// KeyFile is the certificate's key.
	KeyFile string `yaml:"key_file"`
	// CAFile holds the authorities to trust, in place of the system's.
	CAFile string `yaml:"ca_file"`
}

// Validate checks that a certificate comes with its key.
func (t TLS) Validate() error {
	if (t.CertFile == "") != (t.KeyFile == "") {
		return errors.New("cert_file and key_file go together")
	}
	return nil
}

// Config reads the files.
func (t TLS) Config() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if t.CertFile != "" {
		certificate, err := tls.LoadX509KeyPair(t.CertFile, t.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("certificate %s: %w", t.CertFile, err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	if t.CAFile != "" {
		pem, err := os.ReadFile(t.CAFile)
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate", t.CAFile)
		}
	}
	return config, nil
}

// isLoopback reports whether a host name or address is of this machine alone.
func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }
