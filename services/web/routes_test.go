package web

import (
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	mt "github.com/jobwatch-hpc/jobwatch/alerting/message/messagetest"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

func TestEveryRouteAsEveryVisitor(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{Demo: true})
	id := r.shareNode(t).ID
	good := r.signature(t, id, annMail, time.Hour)
	// The recipient's tag is swapped for the operators'.
	altered := r.signature(t, id, onCall, time.Hour)[:24] + good[24:]
	visitors := []struct {
		name   string
		column int
		as     visitor
	}{
		{"operator", 0, bearer(r.Admin)}, {"owner", 1, bearer(r.ann)}, {"another account", 2, bearer(r.bob)}, {"link", 3, signed(good)},
		{"expired link", 4, signed(r.signature(t, id, annMail, -time.Second))}, {"altered link", 4, signed(altered)},
		{"another incident's link", 4, signed(r.signature(t, "0123456789", annMail, time.Hour))},
		{"wrong token", 4, bearer("jw_0000000000000000_X")}, {"proxy header", 4, withHeader("X-Forwarded-User", "ann")}, {"nobody", 4, nobody},
	}
	// The statuses are for the operator, the owner, another account, a good link, and all the rest.
	open, everybody := [5]int{200, 200, 200, 200, 200}, [5]int{200, 200, 200, 401, 401}
	seen, changed := [5]int{200, 200, 404, 200, 401}, [5]int{303, 303, 404, 303, 401}
	routes := map[string]struct {
		form string
		want [5]int
	}{
		"GET /{$}":                         {"", everybody},
		"GET /incidents":                   {"", everybody},
		"GET /incidents/{id}":              {"", seen},
		"GET /incidents/{id}/recording":    {"", seen},
		"GET /incidents/{id}/acknowledge":  {"", seen},
		"GET /incidents/{id}/mute":         {"", seen},
		"GET /incidents/{id}/false-alarm":  {"", seen},
		"POST /incidents/{id}/acknowledge": {"note=mine", changed},
		"POST /incidents/{id}/false-alarm": {"", changed},
		"POST /incidents/{id}/unmark":      {"by=ann", changed},
		"POST /incidents/{id}/mute":        {"for=1h", changed},
		"POST /incidents/{id}/unmute":      {"", changed},
		"GET /jobs":                        {"", everybody},
		"GET /jobs/{id}":                   {"", [5]int{200, 200, 404, 401, 401}},
		"POST /jobs/{id}/stacks":           {"", [5]int{200, 200, 404, 401, 401}},
		"GET /jobs/{id}/subscribe":         {"", [5]int{200, 200, 404, 401, 401}},
		"POST /jobs/{id}/subscribe":        {"to=a@example.org", [5]int{303, 303, 404, 401, 401}},
		"POST /jobs/{id}/unsubscribe":      {"channel=email&to=a@example.org", [5]int{303, 303, 404, 401, 401}},
		"GET /nodes":                       {"", everybody},
		"GET /nodes/{node}":                {"", everybody},
		"POST /nodes/{node}/silence":       {"for=1h", [5]int{303, 403, 403, 401, 401}},
		"POST /nodes/{node}/unsilence":     {"id=none", [5]int{400, 400, 400, 401, 401}},
		"POST /nodes/{node}/repaired":      {"note=" + strings.Repeat("long", 300), [5]int{400, 403, 403, 401, 401}},
		"GET /messages":                    {"", [5]int{200, 403, 403, 401, 401}},
		"GET /runbooks/{$}":                {"", open},
		"GET /runbooks/{name}":             {"", open},
		"GET /signin":                      {"", open},
		"POST /signin":                     {"ticket=guess", [5]int{401, 401, 401, 401, 401}},
		"POST /signout":                    {"", [5]int{303, 303, 303, 303, 303}},
	}
	fill := strings.NewReplacer("incidents/{id}", "incidents/"+id, "{id}", "101", "{name}", "gpu_fault", "{node}", "n01", "{$}", "")
	node := bearer(r.Token(t, &v1.CreateTokenRequest{Role: "node", Node: "n01"}))
	for _, route := range new(site).routes() {
		c, listed := routes[route.pattern]
		if !listed {
			t.Fatalf("%s is not in this table", route.pattern)
		}
		request := fill.Replace(route.pattern)
		for _, v := range visitors {
			t.Run(route.pattern+" as "+v.name, func(t *testing.T) {
				page := r.expect(t, c.want[v.column], request, c.form, v.as)
				mt.Lacks(t, page, "<b>ann", ` style="`)
				if v.column == 1 || v.column == 3 {
					mt.Lacks(t, page, "secret-model", "speech", "bob@")
				} else if v.column > 0 {
					mt.Lacks(t, page, "ann&#39;s", "vision", "ann@", "GPU 0 on n01")
				}
			})
		}
		if route.audience != anyone {
			r.expect(t, http.StatusForbidden, request, c.form, node)
		}
		if strings.HasPrefix(request, "POST") {
			r.expect(t, http.StatusForbidden, request, c.form, bearer(r.Admin), withHeader("Sec-Fetch-Site", "cross-site"))
			r.expect(t, http.StatusForbidden, request, c.form, bearer(r.Admin), withHeader("Origin", "https://elsewhere.example"))
		}
	}
}

func TestOneTimeLinkSignsInOnce(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	welcome := regexp.MustCompile(`/signin\?(ticket=\w+)`).FindStringSubmatch(r.terminal.take())
	r.expect(t, http.StatusOK, "GET "+welcome[0], "")
	response, _ := r.ask(t, "POST /signin", welcome[1])
	cookie := response.Cookies()[0]
	if !cookie.HttpOnly || cookie.SameSite != http.SameSiteLaxMode {
		t.Errorf("cookie %v", cookie)
	}
	browser := withHeader("Cookie", cookieName+"="+cookie.Value)
	mt.Contains(t, r.expect(t, http.StatusOK, "GET /", "", browser), "an operator", "No node has reported")
	mt.Contains(t, r.expect(t, http.StatusUnauthorized, "POST /signin", welcome[1]), "has been used")
	r.expect(t, http.StatusUnauthorized, "POST /signin", "ticket="+cookie.Value)
	r.expect(t, http.StatusNotFound, "GET /messages", "", browser)

	r.Stop()
	r.Restart(t)
	if printed := r.terminal.take(); printed != "" {
		t.Errorf("a later start printed %q", printed)
	}
	r.expect(t, http.StatusSeeOther, "POST /signout", "", browser)
	r.expect(t, http.StatusUnauthorized, "GET /", "", browser)
}

func TestSessionEndsWithItsToken(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	link, err := r.Client(t, r.ann).CreateSignInLink(t.Context(), connect.NewRequest(&v1.CreateSignInLinkRequest{}))
	apitest.Must(t, err)
	_, ticket, _ := strings.Cut(link.Msg.Url, "?")
	var browsers []visitor
	for _, form := range []string{ticket, "token=" + r.ann} {
		response, _ := r.ask(t, "POST /signin", form)
		browser := withHeader("Cookie", cookieName+"="+response.Cookies()[0].Value)
		mt.Contains(t, r.expect(t, http.StatusOK, "GET /", "", browser), "Signed in as ann<")
		browsers = append(browsers, browser)
	}
	_, err = r.Client(t, r.Admin).RevokeToken(t.Context(), connect.NewRequest(&v1.RevokeTokenRequest{Id: strings.Split(r.ann, "_")[1]}))
	apitest.Must(t, err)
	for _, browser := range browsers {
		r.expect(t, http.StatusUnauthorized, "GET /", "", browser)
	}
}

func TestProxyHeaderCountsOnlyFromListedAddresses(t *testing.T) {
	t.Parallel()
	for addresses, want := range map[string]int{"127.0.0.0/8": http.StatusOK, "192.0.2.7": http.StatusUnauthorized} {
		r := start(t, "web: {proxy: {header: X-User, operators: [ada], addresses: ["+addresses+"]}}", Options{})
		for user, operator := range map[string]bool{"ada": true, "ann": false} {
			page := r.expect(t, want, "GET /", "", withHeader("X-User", user), withHeader("X-Forwarded-For", "192.0.2.7"))
			if got := strings.Contains(page, "an operator"); got != (operator && want == http.StatusOK) {
				t.Errorf("from %s, %s is an operator: %v", addresses, user, got)
			}
		}
	}
}

func FuzzSignature(f *testing.F) {
	key, now := signingKey("key"), time.Unix(1e9, 0)
	good := key.sign("", "a", recipient.Recipient{}, now.Add(time.Hour))
	f.Add(good, "a")
	f.Add(good[1:], "b")
	f.Fuzz(func(t *testing.T, signature, incident string) {
		// The decoder passes over line breaks.
		same := strings.NewReplacer("\n", "", "\r", "").Replace(signature) == good && incident == "a"
		if _, err := key.check("", incident, signature, now); (err == nil) != same {
			t.Errorf("%q for %q: %v", signature, incident, err)
		}
	})
}
