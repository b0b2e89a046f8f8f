package replay

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
)

// fakePrometheus has one sample every 10 s. As version 2 does, it gives both ends of a window, and refuses too many samples.
func fakePrometheus(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Authorization") != "Bearer secret" {
		http.Error(w, "Unauthorized", http.StatusUnauthorized)
		return
	}
	query := r.FormValue("query")
	length, _ := time.ParseDuration(strings.Trim(query[strings.LastIndex(query, "["):], "[]"))
	end, _ := strconv.Atoi(r.FormValue("time"))
	var values []string
	for at := end - int(length.Seconds()); at <= end; at++ {
		if at%10 == 0 {
			values = append(values, fmt.Sprintf(`[%d,"%d"]`, at, 60+at%7))
		}
	}
	if len(values) > 25 {
		http.Error(w, `{"status":"error","errorType":"execution","error":"query processing would load too many samples into memory"}`, http.StatusUnprocessableEntity)
		return
	}
	fmt.Fprintf(w, `{"status":"success","data":{"resultType":"matrix","result":[{"metric":{"__name__":"DCGM_FI_DEV_GPU_TEMP","gpu":"0","instance":"n01:9400"},"values":[%s]}]}}`, strings.Join(values, ","))
}

func TestPrometheusGivesEachSampleOnceWithinItsLimits(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(fakePrometheus))
	defer server.Close()
	var got ingest.Collected
	if err := (Prometheus{URL: server.URL, Token: "secret"}).Input(start, start.Add(time.Hour))(t.Context(), &got); err != nil || len(got.Events) != 360 {
		t.Fatalf("%d events, %v", len(got.Events), err)
	}
	for n, e := range got.Events {
		if want := start.Add(time.Duration(n+1) * 10 * time.Second); !e.Time.Equal(want) || e.Node != "n01" {
			t.Fatalf("event %d is %+v", n, e)
		}
	}
	if err := (Prometheus{URL: server.URL}).Input(start, start.Add(time.Hour))(t.Context(), &got); err == nil || !strings.Contains(err.Error(), "401") {
		t.Errorf("with no token: %v", err)
	}
}
