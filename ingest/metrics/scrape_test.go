package metrics_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/ingest/metrics"
)

func serve(t testing.TB, handler http.HandlerFunc) *url.URL {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	address, err := metrics.ParseAddress(server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	return address
}

func page(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }
}

func TestOneDeadExporterDoesNotFailTheOthers(t *testing.T) {
	s := metrics.NewScraper("all", "", serve(t, page(dcgmPage)), serve(t, http.NotFound), serve(t, page(nodePage)))
	defer s.Close()
	var got ingest.Collected
	if err := s.Poll(t.Context(), time.Unix(1772445600, 0), &got); err != nil {
		t.Fatal(err)
	}
	ingesttest.WantProblems(t, got.Problems, "404")
	if gpu, tcp := ingesttest.Of(got.Events, "0")[0], ingesttest.Of(got.Events, "tcp")[0]; gpu.Node != "n01" || tcp.Node != "n07" || gpu.Time.IsZero() {
		t.Errorf("got %+v and %+v", gpu, tcp)
	}
}

func TestABadAnswerGivesNoEvents(t *testing.T) {
	for want, handler := range map[string]http.HandlerFunc{
		"no series here": page("<html>hello</html>"),
		"302":            func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/elsewhere", http.StatusFound) },
		"unexpected EOF": func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Length", "9999")
			page(`DCGM_FI_DEV_SM_CLOCK{gpu="0"} 19`)(w, r)
		},
	} {
		var got ingest.Collected
		err := metrics.NewScraper("one", "n01", serve(t, handler)).Poll(t.Context(), time.Unix(1, 0), &got)
		ingesttest.WantProblems(t, append(got.Problems, err), want)
		if len(got.Events) > 0 {
			t.Errorf("%s: got %+v", want, got.Events)
		}
	}
}

func TestAddressesExpandToURLsOrAreRefused(t *testing.T) {
	for list, want := range map[string]string{
		"n[01-02]:9400":       "[http://n01:9400/metrics http://n02:9400/metrics]",
		"https://n1/exporter": "[https://n1/exporter]",
		"[fd00::1]:9100":      "[http://[fd00::1]:9100/metrics]",
		"n01":                 "[]",
		"ftp://n01:21":        "[]",
	} {
		if got, err := metrics.ParseAddresses(list); fmt.Sprint(got) != want || (err != nil) != (want == "[]") {
			t.Errorf("%s gave %v, %v", list, got, err)
		}
	}
}

func BenchmarkScrapeEightGPUs(b *testing.B) {
	var text strings.Builder
	for _, name := range metrics.Names() {
		for gpu := 0; gpu < 8 && strings.HasPrefix(name, "DCGM"); gpu++ {
			fmt.Fprintf(&text, "%s{gpu=\"%d\",UUID=\"GPU-%036d\",modelName=\"NVIDIA H100 80GB HBM3\",Hostname=\"n01\"} 1\n", name, gpu, gpu)
		}
	}
	s := metrics.NewScraper("dcgm", "n01", serve(b, page(text.String())))
	for b.Loop() {
		if err := s.Poll(b.Context(), time.Now(), &ingest.Collected{}); err != nil {
			b.Fatal(err)
		}
	}
}
