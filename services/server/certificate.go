package server

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/internal/app/settings"
)

// certificateFile, in the data directory, is the self-signed certificate, which clients take as their authority.
const certificateFile = "tls.crt"

func (s *Service) tlsConfig(host string) (*tls.Config, error) {
	files := s.options.Settings.Server.TLS
	if files.CertFile != "" {
		return files.Config()
	}
	names := []string{host}
	if public, err := url.Parse(s.options.Settings.PublicURL); err == nil && public.Host != "" {
		names = append(names, public.Hostname())
	}
	files.CertFile, files.KeyFile = filepath.Join(s.DataDir, certificateFile), filepath.Join(s.DataDir, "tls.key")
	// Every node has a copy of the certificate, so it is never replaced unasked.
	if _, err := os.Stat(files.CertFile); errors.Is(err, os.ErrNotExist) {
		if err := selfSign(files.CertFile, files.KeyFile, append(names, localNames()...)); err != nil {
			return nil, err
		}
		s.Log.Info("made a self-signed certificate: give clients a copy, or set tls.cert_file", zap.String("file", files.CertFile))
	}
	config, err := files.Config()
	if err != nil {
		return nil, err
	}
	if name := names[len(names)-1]; config.Certificates[0].Leaf.VerifyHostname(name) != nil {
		s.Log.Warn("the certificate lacks this name: delete it to have another made", zap.String("name", name), zap.String("file", files.CertFile))
	}
	return config, nil
}

// localNames are the names and addresses that this host is likely to be called by.
func localNames() []string {
	names := []string{"localhost", reachableHost("", net.IPv4zero), settings.Agent{}.Host("").Node}
	addresses, _ := net.InterfaceAddrs()
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok {
			names = append(names, network.IP.String())
		}
	}
	return names
}

func selfSign(certFile, keyFile string, names []string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "jobwatch"}, NotBefore: time.Now().AddDate(0, 0, -7), NotAfter: time.Now().AddDate(10, 0, 0),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	certificate, certErr := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	private, keyErr := x509.MarshalPKCS8PrivateKey(key)
	if err := errors.Join(certErr, keyErr, os.MkdirAll(filepath.Dir(certFile), 0o700)); err != nil {
		return err
	}
	if err := os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600); err != nil {
		return err
	}
	return os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), 0o644)
}
