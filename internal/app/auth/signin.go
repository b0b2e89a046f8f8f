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
	maxSignInBytes  = 64 << 20

	ticketKind, sessionKind = "ticket", "session"
)

var errStaleSignIn = fmt.Errorf("%w: it has been used, or has expired", ErrRefused)

// signIn is a ticket or a session. It is stored under the hash of its kind and its secret.
type signIn struct {
	Caller Caller `json:"caller"`
	// Token is the id of the token that was shown to get it, if any. It ends when that token does.
	Token   string    `json:"token,omitempty"`
	Expires time.Time `json:"expires"`
}

func signInKey(kind, secret string) string { return hex.EncodeToString(hash(kind + " " + secret)) }

// Ticket returns a secret that can be traded for a session, once. The token is the one that the caller showed, if any.
func (t *Tokens) Ticket(ctx context.Context, caller Caller, token string, lifetime time.Duration) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	secret := rand.Text()
	return secret, t.signIns.Put(ctx, signInKey(ticketKind, secret), signIn{caller, idOf(token), t.now().Add(lifetime)})
}

// Redeem uses up a ticket, and returns the secret of a new session.
func (t *Tokens) Redeem(ctx context.Context, ticket string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	entry, err := t.signIn(ctx, ticketKind, ticket)
	if err != nil {
		return "", err
	}
	// The random value makes this write differ from a concurrent use of the same ticket.
	if _, err = t.signIns.Update(ctx, entry.Key, signIn{Token: rand.Text()}, entry.Revision); errors.Is(err, bus.ErrConflict) {
		return "", errStaleSignIn
	} else if err != nil {
		return "", err
	}
	secret, session := rand.Text(), entry.Value
	session.Expires = t.now().Add(SessionLifetime)
	return secret, t.signIns.Put(ctx, signInKey(sessionKind, secret), session)
}

// Session returns whom a session stands for.
func (t *Tokens) Session(ctx context.Context, secret string) (Caller, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	entry, err := t.signIn(ctx, sessionKind, secret)
	if err != nil {
		return Caller{}, err
	}
	return entry.Value.Caller, nil
}

// SignOut ends a session.
func (t *Tokens) SignOut(ctx context.Context, secret string) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if _, err := t.signIn(ctx, sessionKind, secret); errors.Is(err, ErrRefused) {
		return nil
	}
	return t.signIns.Delete(ctx, signInKey(sessionKind, secret))
}

func (t *Tokens) signIn(ctx context.Context, kind, secret string) (bus.Entry[signIn], error) {
	entry, err := t.signIns.Get(ctx, signInKey(kind, secret))
	if errors.Is(err, bus.ErrNotFound) || err == nil && !t.now().Before(entry.Value.Expires) {
		return entry, errStaleSignIn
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
