//go:build e2e

package faults

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"time"
)

const natsToken = "a secret of this test"

// startNATS starts a server that demands TLS and a token. Its other settings are NATS's defaults.
func (s *site) startNATS(m *machine) {
	if s.certificate == "" {
		s.certificate = s.Write(s.t, "nats.pem", s.selfSigned())
	}
	config := s.Write(s.t, m.address+".conf", fmt.Sprintf(`
server_name: %[1]s
listen: "%[2]s:4222"
jetstream: {store_dir: %[3]q, max_file_store: 1TB}
cluster: {name: faults, listen: "%[2]s:6222", routes: [%[4]s]}
authorization: {token: %[5]q}
tls: {cert_file: %[6]q, key_file: %[6]q, timeout: 10}
`, m.port, m.address, m.dataDir, s.list(func(m *machine) string { return `"nats://` + m.address + `:6222"` }), natsToken, s.certificate))
	program := *s.Jobwatch
	program.Binary = os.Getenv(natsVariable)
	m.within(func() { m.nats = program.Start(s.t, "-c", config) })
}

func (s *site) natsSettings() string {
	return fmt.Sprintf("nats: {shards: %d, token_file: %q, tls: {ca_file: %q}, urls: [%s]}\n", scaled(1, 4),
		s.Write(s.t, "nats.token", natsToken), s.certificate, s.list(func(m *machine) string { return `"` + m.address + `:4222"` }))
}

// selfSigned returns a certificate for all the machines, and its key.
func (s *site) selfSigned() string {
	public, private, err := ed25519.GenerateKey(nil)
	check(s.t, err)
	template := &x509.Certificate{NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour)}
	for _, m := range s.machines {
		template.IPAddresses = append(template.IPAddresses, net.ParseIP(m.address))
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	check(s.t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	check(s.t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})) + string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
}
