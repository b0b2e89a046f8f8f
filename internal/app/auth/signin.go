package auth

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/bus"
)

const (
	// SessionLifetime is how long a browser stays signed in.
	SessionLifetime = 7 * 24 * time.Hour
	maxPassBytes    = 64 << 20

	ticketKind, sessionKind = "ticket", "session"
)

var errStalePass = fmt.Errorf("%w: it has been used, or has expired", ErrRefused)

// pass is a ticket or a session. It is stored under the hash of its kind and its secret.
type pass struct {
	Caller Caller `json:"caller"`
	// Token is the id of the token that it was had with, and ends with.
	Token   string    `json:"token,omitempty"`
	Expires time.Time `json:"expires"`
}

func passKey(kind, secret string) string { return hex.EncodeToString(hash(kind + " " + secret)) }

// Ticket returns a secret that can be traded for a session, once. The token is the one that the caller showed, if any.
func (t *Tokens) Ticket(ctx context.Context, caller Caller, token string, lifetime time.Duration) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	secret := rand.Text()
	return secret, t.passes.Put(ctx, passKey(ticketKind, secret), pass{caller, idOf(token), t.now().Add(lifetime)})
}

// Redeem uses up a ticket, and returns the secret of a new session.
func (t *Tokens) Redeem(ctx context.Context, ticket string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	entry, err := t.pass(ctx, ticketKind, ticket)
	if err != nil {
		return "", err
	}
	// The mark tells this use from another at the same moment.
	if _, err = t.passes.Update(ctx, entry.Key, pass{Token: rand.Text()}, entry.Revision); errors.Is(err, bus.ErrConflict) {
		return "", errStalePass
	} else if err != nil {
		return "", err
	}
	secret, session := rand.Text(), entry.Value
	session.Expires = t.now().Add(SessionLifetime)
	return secret, t.passes.Put(ctx, passKey(sessionKind, secret), session)
}

// Session returns whom a session stands for.
func (t *Tokens) Session(ctx context.Context, secret string) (Caller, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	entry, err := t.pass(ctx, sessionKind, secret)
	if err != nil {
		return Caller{}, err
	}
	return entry.Value.Caller, nil
}

// SignOut ends a session.
func (t *Tokens) SignOut(ctx context.Context, secret string) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if _, err := t.pass(ctx, sessionKind, secret); errors.Is(err, ErrRefused) {
		return nil
	}
	return t.passes.Delete(ctx, passKey(sessionKind, secret))
}

func (t *Tokens) pass(ctx context.Context, kind, secret string) (bus.Entry[pass], error) {
	entry, err := t.passes.Get(ctx, passKey(kind, secret))
	if errors.Is(err, bus.ErrNotFound) || err == nil && !t.now().Before(entry.Value.Expires) {
		return entry, errStalePass
	}
	if err != nil || entry.Value.Token == "" {
		return entry, err
	}
	token, err := t.kv.Get(ctx, entry.Value.Token)
	if err != nil {
		return entry, err
	}
	return entry, token.Value.Refusal(t.now())
}
