package auth

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/internal/bus"
)

func open(t *testing.T, dir string, now *time.Time) *Tokens {
	b, err := bus.Open(t.Context(), bus.Options{Dir: dir, Log: zap.NewNop()})
	must(t, err)
	t.Cleanup(b.Close)
	tokens, err := OpenTokens(t.Context(), b, func() time.Time { return *now })
	must(t, err)
	return tokens
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTokenIsHashedExpiresAndIsRevoked(t *testing.T) {
	dir, now := t.TempDir(), time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC)
	tokens := open(t, dir, &now)
	refused := func(secret, why string) {
		t.Helper()
		if _, err := tokens.Check(t.Context(), secret); !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), why) {
			t.Errorf("%q gave %v, want %q", secret, err, why)
		}
	}
	grant := Grant{Holder: Caller{Role: RoleUser, User: "u1", Accounts: []string{"vision"}}, Lifetime: time.Hour}
	secret, token, err := tokens.Issue(t.Context(), grant)
	must(t, err)
	if caller, err := tokens.Check(t.Context(), secret); err != nil || caller.String() != "user u1 (vision)" {
		t.Fatalf("got %v, %v", caller, err)
	}
	for _, wrong := range []string{"", "jw_", secret + "A", secret[:len(secret)-1], prefix + token.ID, "jw_0000000000000000_A"} {
		refused(wrong, "did not issue")
	}
	must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(secret[len(secret)-20:])) {
			t.Errorf("%s holds the secret", path)
		}
		return err
	}))
	now = now.Add(time.Hour)
	refused(secret, "expired on 2026-03-02")
	must(t, tokens.Revoke(t.Context(), token))
	refused(secret, "revoked")

	node := Grant{Holder: Caller{Role: RoleNode, Node: "n01"}, Sole: true}
	first, _, err := tokens.Issue(t.Context(), node)
	must(t, err)
	_, _, err = tokens.Issue(t.Context(), node)
	must(t, err)
	refused(first, "did not issue")
	if listed, err := tokens.List(t.Context()); err != nil || len(listed) != 2 {
		t.Errorf("listed %v, %v", listed, err)
	}
}

func TestARecheckMissesNoRevocationExpiryOrReplacement(t *testing.T) {
	now := time.Date(2026, 3, 2, 10, 0, 0, 0, time.UTC)
	tokens := open(t, t.TempDir(), &now)
	elsewhere := &Tokens{kv: tokens.kv, now: tokens.now}
	grant := Grant{Holder: Caller{Role: RoleNode, Node: "n01"}, Sole: true, Lifetime: time.Hour}
	for name, end := range map[string]func(Token){
		"revoked":           func(token Token) { must(t, tokens.Revoke(t.Context(), token)) },
		"revoked elsewhere": func(token Token) { must(t, elsewhere.Revoke(t.Context(), token)); now = now.Add(latestLasts) },
		"expired":           func(Token) { now = now.Add(time.Hour) },
		"replaced":          func(Token) { _, _, err := tokens.Issue(t.Context(), grant); must(t, err) },
	} {
		secret, token, err := tokens.Issue(t.Context(), grant)
		must(t, err)
		_, err = tokens.Recheck(t.Context(), secret)
		must(t, err)
		// A request that is already cancelled cannot read the store.
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		if caller, err := tokens.Recheck(cancelled, secret); err != nil || caller.Node != "n01" {
			t.Fatalf("the second check gave %v, %v", caller, err)
		}
		if _, err := tokens.Recheck(t.Context(), secret+"A"); !errors.Is(err, ErrRefused) {
			t.Errorf("another secret with its id gave %v", err)
		}
		end(token)
		if _, err := tokens.Recheck(t.Context(), secret); !errors.Is(err, ErrRefused) {
			t.Errorf("once %s, it gave %v", name, err)
		}
	}
}

func TestAdminTokenIsWrittenOnceAndKeptPrivate(t *testing.T) {
	dir, now := t.TempDir(), time.Now()
	tokens, path := open(t, dir, &now), filepath.Join(dir, AdminFile)
	for _, want := range []bool{true, false} {
		if written, err := tokens.EnsureAdmin(t.Context(), path); err != nil || written != want {
			t.Fatalf("written %v, %v; want %v", written, err, want)
		}
	}
	secret, err := ReadSecret(path)
	must(t, err)
	info, err := os.Stat(path)
	must(t, err)
	if caller, err := tokens.Check(t.Context(), secret); err != nil || !caller.Operator() || info.Mode().Perm() != 0o600 {
		t.Errorf("got %v, %v, mode %v", caller, err, info.Mode())
	}
}
