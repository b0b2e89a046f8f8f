package web

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/app/auth"
)

const cookieName = "jobwatch_session"

type signInPage struct {
	frame
	Ticket, Problem string
}

// signInForm leaves a ticket unused, because scanners and chat previews follow links.
func (*site) signInForm(v *visit) error {
	return v.show("signin", signInPage{frame: v.frame("Sign in", ""), Ticket: v.r.FormValue("ticket")})
}

// signIn trades a ticket, or a pasted token, for a cookie.
func (s *site) signIn(v *visit) (err error) {
	ticket, session := v.r.PostFormValue("ticket"), ""
	if ticket == "" {
		ticket, err = s.ticketFor(v.ctx, v.r.PostFormValue("token"))
	}
	if err == nil {
		if session, err = s.api.Tokens.Redeem(v.ctx, ticket); errors.Is(err, auth.ErrRefused) {
			return access.Errorf(connect.CodeUnauthenticated, "this sign-in link has been used, or has expired")
		}
	}
	if err != nil {
		return err
	}
	v.setCookie(session, int(auth.SessionLifetime.Seconds()))
	return v.redirect("./")
}

func (s *site) ticketFor(ctx context.Context, token string) (string, error) {
	caller, err := s.api.Tokens.Check(ctx, strings.TrimSpace(token))
	if errors.Is(err, auth.ErrRefused) {
		return "", connect.NewError(connect.CodeUnauthenticated, err)
	} else if err != nil {
		return "", err
	}
	return s.api.Ticket(ctx, caller, token)
}

func (s *site) signOut(v *visit) error {
	if cookie, err := v.r.Cookie(cookieName); err == nil {
		if err := s.api.Tokens.SignOut(v.ctx, cookie.Value); err != nil {
			return err
		}
	}
	v.setCookie("", -1)
	return v.redirect("./signin")
}

func (v *visit) setCookie(value string, seconds int) {
	// A proxy may have ended the browser's TLS.
	secure := v.r.TLS != nil || strings.HasPrefix(v.r.Header.Get("Origin"), "https:")
	http.SetCookie(v.w, &http.Cookie{Name: cookieName, Value: value, MaxAge: seconds, HttpOnly: true, Secure: secure, SameSite: http.SameSiteLaxMode})
}
