package apiclient

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
)

func TestOfSeveralServersARequestGoesToOneThatIsReady(t *testing.T) {
	var ready atomic.Value
	start := func(name string) string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if name == "frozen" {
				<-r.Context().Done()
			} else if ready.Load() != name {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
			_, _ = io.WriteString(w, name)
		}))
		t.Cleanup(server.Close)
		return server.URL
	}
	transport, err := NewTransport(start("frozen")+","+start("one")+","+start("two"), "", nil)
	if err != nil {
		t.Fatal(err)
	}
	// The second request is the one that finds its server gone.
	for i, c := range []struct{ ready, answers string }{{"one", "one"}, {"two", "one"}, {"two", "two"}} {
		ready.Store(c.ready)
		response, err := (&http.Client{Transport: transport}).Get("http://jobwatch/")
		if err != nil {
			t.Fatal(err)
		}
		name, _ := io.ReadAll(response.Body)
		response.Body.Close()
		if string(name) != c.answers {
			t.Errorf("request %d went to %q, want %q", i, name, c.answers)
		}
	}
}
