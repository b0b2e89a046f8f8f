package web

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"connectrpc.com/connect"
	"go.uber.org/zap"

	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/app/auth"
	"github.com/jobwatch-hpc/jobwatch/services/server"
)

// visit is one request, with who makes it.
type visit struct {
	*site
	w   http.ResponseWriter
	r   *http.Request
	ctx context.Context

	// person is who is signed in, if anybody. caller is whose rights apply, which a link decides where there is one.
	person, caller auth.Caller
	// recipient is set when a link decides.
	recipient recipient.Recipient
	cluster   *server.Cluster
	session   *access.Session
	// heard is nil until hearing has been called.
	heard *access.Hearing
	// status is that of the page shown, where it is not 200.
	status int
	// typed is a subscription that was refused, to be shown in its form again.
	typed typedSubscription
}

var errSignIn = errors.New("sign in to see this page")

// admit identifies the visitor, and opens their session unless the route needs none.
func (v *visit) admit(need audience) error {
	var err error
	v.person, err = v.identify()
	if need == anyone {
		return nil
	}
	v.caller = v.person
	cluster := v.r.URL.Query().Get(clusterKey)
	if signature := v.r.URL.Query().Get(signatureKey); need == linked && signature != "" {
		// A bad or expired link is no error for a visitor who is signed in.
		if refused := v.followLink(cluster, signature); refused == nil || err != nil {
			err = refused
		}
	}
	if err != nil {
		return err
	}
	if v.session, err = v.api.As(v.caller, cluster); err != nil {
		return err
	}
	v.cluster, err = v.service.Cluster(cmp.Or(cluster, v.caller.Cluster))
	return err
}

// withinBudget serves a page, which counts as a request of the visitor's if it needs one.
func (v *visit) withinBudget(serve func(*visit) error) error {
	if v.session != nil {
		entry, err := v.api.Enter(v.r, v.caller)
		if err != nil {
			return err
		}
		defer entry.Leave()
	}
	return serve(v)
}

// identify takes the visitor from the site's proxy, a bearer token or a cookie, in that order.
func (v *visit) identify() (caller auth.Caller, err error) {
	proxy := v.service.Settings().Web.Proxy
	names := v.r.Header.Values(proxy.Header)
	cookie, noCookie := v.r.Cookie(cookieName)
	switch {
	case len(names) == 1 && names[0] != "" && proxy.Trusts(v.r.RemoteAddr):
		caller = auth.Caller{Role: auth.RoleOperator, User: names[0]}
		if caller.Validate() != nil {
			err = access.Errorf(connect.CodeUnauthenticated, "the sign-in proxy gave no usable name")
		} else if !slices.Contains(proxy.Operators, caller.User) {
			caller = v.api.User(caller.User)
		}
	case strings.HasPrefix(strings.ToLower(v.r.Header.Get("Authorization")), "bearer "):
		caller, err = v.api.Identify(v.r)
	case noCookie == nil:
		if caller, err = v.api.Tokens.Session(v.ctx, cookie.Value); errors.Is(err, auth.ErrRefused) {
			err = connect.NewError(connect.CodeUnauthenticated, errSignIn)
		}
	default:
		err = connect.NewError(connect.CodeUnauthenticated, errSignIn)
	}
	if err == nil && (!caller.IsPerson() || caller.Node != "") {
		err = access.Errorf(connect.CodePermissionDenied, "the pages open with a person's token, not a machine's")
	}
	if err != nil {
		return auth.Caller{}, err
	}
	return caller, nil
}

func (v *visit) byLink() bool { return v.recipient != recipient.Recipient{} }

// frame is what every page of this visit has around it.
func (v *visit) frame(title, section string) frame {
	// Addresses are relative, so that the pages also work under a proxy's prefix.
	depth := strings.Count(v.r.URL.EscapedPath(), "/") - 1
	f := frame{Title: title, Section: section, root: cmp.Or(strings.Repeat("../", depth), "./"), kept: url.Values{}}
	if v.person.IsPerson() {
		_, noCookie := v.r.Cookie(cookieName)
		f.Who, f.Operator, f.CanSignOut, f.Demo = v.person.User, v.person.Operator(), noCookie == nil, v.outbox != nil
	}
	if f.Who == "" {
		f.Next = v.next()
	}
	if v.cluster != nil && v.cluster != v.service.Home {
		f.kept.Set(clusterKey, v.cluster.Name())
	}
	if v.session != nil {
		f.hearing = v.hearing
	}
	if v.byLink() {
		f.signature = v.r.URL.Query().Get(signatureKey)
	}
	return f
}

// redirect leaves the address relative, which http.Redirect does not.
func (v *visit) redirect(to string) error {
	v.w.Header().Set("Location", to)
	v.w.WriteHeader(http.StatusSeeOther)
	return nil
}

func (v *visit) show(name string, page any) error {
	return v.answer(cmp.Or(v.status, http.StatusOK), name, page)
}

func (v *visit) answer(status int, name string, page any) error {
	html, err := v.templates.render(name, page)
	if err != nil {
		return err
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	v.w.WriteHeader(status)
	_, _ = v.w.Write(html) // It fails only when the visitor has gone.
	return nil
}

// fail shows what went wrong, and what to do about it.
func (v *visit) fail(err error) {
	status, title, reason := http.StatusServiceUnavailable, "Try again in a moment", access.Reason(err)
	switch connect.CodeOf(err) {
	case connect.CodeUnauthenticated:
		v.w.Header().Set("WWW-Authenticate", "Bearer")
		var page signInPage
		if !errors.Is(err, errSignIn) {
			page.Problem = sentence(reason)
		}
		_ = v.askToSignIn(http.StatusUnauthorized, page) // It has nothing that could fail to render.
		return
	case connect.CodePermissionDenied:
		status, title = http.StatusForbidden, "Not allowed"
	case connect.CodeNotFound:
		status, title = http.StatusNotFound, "Not found"
	case connect.CodeInvalidArgument:
		status, title = http.StatusBadRequest, "That did not work"
	case connect.CodeFailedPrecondition:
		status, title = http.StatusConflict, "That cannot be done now"
	case connect.CodeResourceExhausted:
		status = http.StatusTooManyRequests
	case connect.CodeUnknown:
		if v.ctx.Err() == nil {
			v.service.Log.Warn("a page failed", zap.String("path", v.r.URL.Path), zap.Error(err))
		}
		reason = "the page could not be made: the server's log says why"
	}
	_ = v.answer(status, "problem", struct {
		frame
		Reason string
	}{v.frame(title, ""), sentence(reason)})
}
