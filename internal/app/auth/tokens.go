package auth

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/internal/bus"
)

// A secret is prefix, the token's id, an underscore and 130 random bits. With so many, a plain hash is enough.
const (
	prefix  = "jw_"
	idBytes = 8
	// storeTimeout bounds a call while the bus is away.
	storeTimeout = 10 * time.Second
)

// ErrRefused marks a token that is unknown, expired or revoked.
var ErrRefused = errors.New("the token was refused")

var errUnknown = fmt.Errorf("%w: this server did not issue it", ErrRefused)

// Token is all that is kept of a credential.
type Token struct {
	ID string `json:"id"`
	Caller
	Hash    []byte    `json:"sha256"`
	By      string    `json:"by,omitempty"`
	Created time.Time `json:"created"`
	// Expires is zero for a token with no end.
	Expires time.Time `json:"expires,omitzero"`
	Revoked time.Time `json:"revoked,omitzero"`
}

func (t Token) matches(secret string) bool {
	return subtle.ConstantTimeCompare(t.Hash, hash(secret)) == 1
}

// Refusal says why the token is no longer good, or is nil.
func (t Token) Refusal(now time.Time) error {
	switch {
	case !t.Revoked.IsZero():
		return fmt.Errorf("%w: it was revoked on %s", ErrRefused, t.Revoked.UTC().Format(time.DateOnly))
	case !t.Expires.IsZero() && !now.Before(t.Expires):
		return fmt.Errorf("%w: it expired on %s", ErrRefused, t.Expires.UTC().Format(time.DateOnly))
	}
	return nil
}

// Grant describes a token to issue.
type Grant struct {
	Holder Caller
	By     string
	// Lifetime is zero for a token with no end.
	Lifetime time.Duration
	// Sole replaces the holder's earlier Sole token, so that a node which joins again leaves none behind.
	Sole bool
}

// Tokens are those of one installation. Every server sees the same.
type Tokens struct {
	kv      *bus.KV[Token]
	signIns *bus.KV[signIn]
	now     func() time.Time
	passed  passed
}

// OpenTokens opens the installation's tokens.
func OpenTokens(ctx context.Context, b *bus.Bus, now func() time.Time) (*Tokens, error) {
	kv, err := bus.OpenKV[Token](ctx, b, bus.Bucket{Name: "tokens"})
	if err != nil {
		return nil, err
	}
	signIns, err := bus.OpenKV[signIn](ctx, b, bus.Bucket{Name: "sign-ins", TTL: SessionLifetime, MaxBytes: maxSignInBytes})
	return &Tokens{kv: kv, signIns: signIns, now: now}, err
}

// Issue returns a new token's secret. Only its hash is kept.
func (t *Tokens) Issue(ctx context.Context, g Grant) (string, Token, error) {
	if err := g.Holder.Validate(); err != nil {
		return "", Token{}, err
	}
	seed := rand.Text()
	if g.Sole {
		seed = g.Holder.Cluster + "\x00" + g.Holder.String()
	}
	token := Token{ID: hex.EncodeToString(hash(seed)[:idBytes]), Caller: g.Holder, By: g.By, Created: t.now()}
	token.Accounts = slices.Compact(slices.Sorted(slices.Values(token.Accounts)))
	if g.Lifetime != 0 {
		token.Expires = token.Created.Add(g.Lifetime)
	}
	secret := prefix + token.ID + "_" + rand.Text()
	token.Hash = hash(secret)
	if g.Sole {
		return secret, token, t.replace(ctx, token)
	}
	return secret, token, t.put(ctx, token)
}

// replace writes only if the token has not changed since it was read. A join request that timed out may
// still be in flight, and must not overwrite the token from the node's retry.
func (t *Tokens) replace(ctx context.Context, token Token) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	defer t.passed.forget()
	earlier, err := t.kv.Get(ctx, token.ID)
	if err == nil || errors.Is(err, bus.ErrNotFound) {
		_, err = t.kv.Update(ctx, token.ID, token, earlier.Revision)
	}
	return err
}

// Check returns the holder of a secret. An error that is not ErrRefused is the store's.
func (t *Tokens) Check(ctx context.Context, secret string) (Caller, error) {
	token, err := t.find(ctx, secret)
	return token.Caller, err
}

// find returns a secret's token, if that is still good.
func (t *Tokens) find(ctx context.Context, secret string) (Token, error) {
	id := idOf(secret)
	if len(id) != 2*idBytes {
		return Token{}, errUnknown
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	matches := func(token Token) bool { return token.matches(secret) }
	entry, err := t.kv.GetSettled(ctx, id, matches)
	if err != nil && !errors.Is(err, bus.ErrNotFound) {
		return Token{}, err
	}
	if !matches(entry.Value) {
		return Token{}, errUnknown
	}
	if err := entry.Value.Refusal(t.now()); err != nil {
		return Token{}, err
	}
	return entry.Value, nil
}

// List returns every token, oldest first.
func (t *Tokens) List(ctx context.Context) ([]Token, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	entries, err := t.kv.List(ctx)
	var tokens []Token
	for _, entry := range entries {
		tokens = append(tokens, entry.Value)
	}
	slices.SortStableFunc(tokens, func(a, b Token) int { return a.Created.Compare(b.Created) })
	return tokens, err
}

// Revoke ends a token from List. It stays listed, as a record.
func (t *Tokens) Revoke(ctx context.Context, token Token) error {
	if !token.Revoked.IsZero() {
		return nil
	}
	token.Revoked = t.now()
	return t.put(ctx, token)
}

func (t *Tokens) put(ctx context.Context, token Token) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	defer t.passed.forget()
	return t.kv.Put(ctx, token.ID, token)
}

func idOf(secret string) string {
	id, _, _ := strings.Cut(strings.TrimPrefix(secret, prefix), "_")
	return id
}

func hash(secret string) []byte {
	sum := sha256.Sum256([]byte(secret))
	return sum[:]
}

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
