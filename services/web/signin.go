package web

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/app/auth"
)

const cookieName = "jobwatch_session"

// The page to return to travels in the form, under nextKey. A one-time link knows nothing of it, so a cookie has it too.
const (
	nextKey, nextCookie = "next", "jobwatch_next"
	nextLifetime        = time.Hour
	maxNextBytes        = 2 << 10
	// refreshHeader marks the requests of live.js.
	refreshHeader = "Jobwatch-Refresh"
)

type signInPage struct {
	frame
	Ticket, Problem string
}

// signInForm leaves a ticket unused, because scanners and chat previews follow links.
func (*site) signInForm(v *visit) error {
	return v.askToSignIn(http.StatusOK, signInPage{Ticket: v.r.FormValue("ticket")})
}

func (v *visit) askToSignIn(status int, page signInPage) error {
	page.frame = v.frame("Sign in", "")
	page.Next = v.next()
	// A tab that was left open must not take the place of the page that was asked for.
	if v.r.Header.Get(refreshHeader) == "" {
		v.setCookie(nextCookie, page.Next, nextLifetime)
	}
	return v.answer(status, "signin", page)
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
	s.visited.Store(true)
	v.setCookie(cookieName, session, auth.SessionLifetime)
	v.setCookie(nextCookie, "", -time.Second)
	return v.redirect("./" + v.next())
}

// next is the page to show once the visitor has signed in, as an address from the site's root. The overview's is empty.
func (v *visit) next() string {
	if v.r.URL.Path != "/signin" {
		return v.pageAt(strings.TrimPrefix(v.r.URL.RequestURI(), "/"))
	}
	var remembered string
	if cookie, err := v.r.Cookie(nextCookie); err == nil {
		remembered = cookie.Value
	}
	return v.pageAt(cmp.Or(v.r.FormValue(nextKey), remembered))
}

// pageAt gives the address of the page that another address is, or lies under as a form's target does, less any
// signature. The result is put together afresh from a route, so whatever it is given it cannot lead off the site.
func (s *site) pageAt(address string) string {
	path, rawQuery, _ := strings.Cut(address, "?")
	segments := strings.Split(path, "/")
	for i := range segments {
		segments[i], _ = url.PathUnescape(segments[i]) // One that is malformed comes out empty, and fits no route.
	}
	for ; len(segments) > 0; segments = segments[:len(segments)-1] {
		if slices.ContainsFunc(s.routes(), func(e endpoint) bool { return e.shows(segments) }) {
			query, _ := url.ParseQuery(rawQuery) // It keeps the pairs that are well formed.
			query.Del(signatureKey)
			if page := (frame{}).with(query, segments...); len(page) <= maxNextBytes {
				return page
			}
			break
		}
	}
	return ""
}

// shows reports whether the endpoint is a page to return to, and has that path.
func (e endpoint) shows(segments []string) bool {
	pattern, isGet := strings.CutPrefix(strings.TrimSuffix(e.pattern, "{$}"), "GET /")
	return isGet && pattern != "signin" && pattern != "jobs/{id}/subscribe" && slices.EqualFunc(strings.Split(pattern, "/"), segments, func(want, got string) bool {
		return want == got || strings.HasPrefix(want, "{") && strings.Trim(got, ".") != ""
	})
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
	v.setCookie(cookieName, "", -time.Second)
	return v.redirect("./signin")
}

// setCookie removes the cookie if its life is negative.
func (v *visit) setCookie(name, value string, life time.Duration) {
	// A proxy may have ended the browser's TLS.
	secure := v.r.TLS != nil || strings.HasPrefix(v.r.Header.Get("Origin"), "https:")
	cookie := http.Cookie{Name: name, Value: value, MaxAge: int(life.Seconds()), HttpOnly: true, Secure: secure, SameSite: http.SameSiteLaxMode}
	// With no path a cookie holds for the directory that set it. For the session that is the site's root, under any prefix.
	if name == nextCookie {
		cookie.Path = "/"
	}
	http.SetCookie(v.w, &cookie)
}
