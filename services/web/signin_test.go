package web

import (
	"html"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	mt "github.com/jobwatch-hpc/jobwatch/alerting/message/messagetest"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"
)

var nextField = regexp.MustCompile(`name="next" value="([^"]*)"`)

// nextIn is the field of a sign-in form that says where to return, as a browser would send it.
func nextIn(page string) string {
	if found := nextField.FindStringSubmatch(page); found != nil {
		return "&next=" + url.QueryEscape(html.UnescapeString(found[1]))
	}
	return ""
}

func TestSigningInReturnsToThePageAskedFor(t *testing.T) {
	t.Parallel()
	r := start(t, "other_clusters: [east]", Options{})
	id := r.shareNode(t).ID
	expired := "?sig=" + r.signature(t, id, annMail, -time.Second)
	for request, want := range map[string]string{
		"GET /":                                         "./",
		"GET /?cluster=east":                            "./?cluster=east",
		"GET /incidents?q=a+b%3B&job=7":                 "./incidents?job=7&q=a+b%3B",
		"GET /jobs/88%5B3%5D?cluster=east":              "./jobs/88%5B3%5D?cluster=east",
		"GET /incidents/" + id + expired:                "./incidents/" + id,
		"POST /incidents/" + id + "/mute" + expired:     "./incidents/" + id + "/mute",
		"POST /jobs/101/subscribe?cluster=east":         "./jobs/101?cluster=east",
		"GET /incidents?q=" + strings.Repeat("x", 3000): "./",
	} {
		page := r.expect(t, http.StatusUnauthorized, request, "for=1h")
		mt.Lacks(t, page, "sig=", "sig%3D")
		page = r.expect(t, http.StatusUnauthorized, "POST /signin", "token=mistyped"+nextIn(page))
		if response, _ := r.ask(t, "POST /signin", "token="+r.ann+nextIn(page)); response.Header.Get("Location") != want {
			t.Errorf("%.80s leads to %q, want %q", request, response.Header.Get("Location"), want)
		}
	}
	// One who reads an incident by its link may want to sign in, and stay there.
	mt.Contains(t, r.expect(t, http.StatusOK, "GET /incidents/"+id, "", signed(r.signature(t, id, annMail, time.Hour))), `signin?next=incidents%2F`+id+`"`)
}

func TestOneTimeLinkReturnsUnderAProxysPrefix(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{})
	server, err := url.Parse(r.URL)
	apitest.Must(t, err)
	proxy := httptest.NewServer(http.StripPrefix("/tools/jobwatch", httputil.NewSingleHostReverseProxy(server)))
	defer proxy.Close()
	root := proxy.URL + "/tools/jobwatch/"
	jar, err := cookiejar.New(nil)
	apitest.Must(t, err)
	arrive := func(method, address, form string, as visitor) string {
		request, err := http.NewRequestWithContext(t.Context(), method, root+address, strings.NewReader(form))
		apitest.Must(t, err)
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		as(request)
		response, err := (&http.Client{Jar: jar}).Do(request)
		apitest.Must(t, err)
		response.Body.Close()
		return response.Request.URL.String()
	}
	enter := func() string {
		link, err := r.Client(t, r.ann).CreateSignInLink(t.Context(), connect.NewRequest(&v1.CreateSignInLinkRequest{}))
		apitest.Must(t, err)
		_, ticket, _ := strings.Cut(link.Msg.Url, "?")
		arrive("GET", "signin?"+ticket, "", nobody)
		return arrive("POST", "signin", ticket, nobody)
	}
	arrive("GET", "jobs/101?run=101%2F0", "", nobody)
	arrive("GET", "incidents", "", withHeader(refreshHeader, "1"))
	if got := enter(); got != root+"jobs/101?run=101%2F0" {
		t.Errorf("the link leads to %s", got)
	}
	if got := enter(); got != root {
		t.Errorf("a second link leads to %s", got)
	}
}

func FuzzReturnStaysOnTheSite(f *testing.F) {
	for _, address := range []string{
		"//elsewhere.example", "https://elsewhere.example/jobs/1", `\\elsewhere.example`, "../other", "jobs/..", "jobs/%2e%2E/../../x",
		`jobs/..\..\x`, "jobs/1\r\nSet-Cookie: a=b", "javascript:alert(1)", "signin?ticket=x", "signout", "jobs/%zz", "jobs/1?sig=x;y", "runbooks/",
	} {
		f.Add(address)
	}
	base := &url.URL{Scheme: "https", Host: "site.example", Path: "/prefix/signin"}
	f.Fuzz(func(t *testing.T, address string) {
		page := new(site).pageAt(address)
		to, err := base.Parse("./" + page)
		if err != nil || to.Host != base.Host || !strings.HasPrefix(to.Path, "/prefix/") || strings.HasPrefix(page, "sign") ||
			to.Query().Has(signatureKey) || strings.ContainsAny(page, "\\\r\n\t \";") || new(site).pageAt(page) != page {
			t.Errorf("%q leads to %q (%v)", address, page, err)
		}
	})
}

func TestADemoPrintsItsLinkAgainBelowItsMessages(t *testing.T) {
	t.Parallel()
	r := start(t, "", Options{Demo: true})
	r.terminal.take()
	r.shareNode(t)
	var link []string
	apitest.Await(t, "another link", func() bool {
		link = regexp.MustCompile(`/signin\?(ticket=\w+)`).FindStringSubmatch(r.terminal.take())
		return link != nil
	})
	r.expect(t, http.StatusSeeOther, "POST /signin", link[1])
}
