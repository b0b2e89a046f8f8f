package auth

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/jobwatch-hpc/jobwatch/ingest"
)

// AdminFile is the name, in the data directory, of the first operator's token.
const AdminFile = "admin.token"

const maxSecretBytes = 4 << 10

// EnsureAdmin writes an operator's token to path, unless a good one is there, and reports whether it did.
// Whoever can write to the data directory can therefore always get in again.
func (t *Tokens) EnsureAdmin(ctx context.Context, path string) (bool, error) {
	secret, err := readStart(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	if _, err := t.Check(ctx, secret); !errors.Is(err, ErrRefused) {
		return false, err
	}
	secret, _, err = t.Issue(ctx, Grant{Holder: Caller{Role: RoleOperator, User: "admin"}, By: "jobwatch serve"})
	if err != nil {
		return false, err
	}
	return true, WriteSecret(path, []byte(secret+"\n"))
}

// ReadSecret reads a file that holds one token.
func ReadSecret(path string) (string, error) {
	secret, err := readStart(path)
	if err == nil && (len(strings.Fields(secret)) != 1 || len(secret) >= maxSecretBytes) {
		return "", fmt.Errorf("%s must hold one token and nothing else", path)
	}
	return secret, err
}

func readStart(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(ingest.Decode(f), maxSecretBytes))
	return strings.TrimSpace(string(content)), err
}

// WriteSecret makes a file that only its owner can read, and that nobody ever sees half written.
func WriteSecret(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), ".secret")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(content)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
