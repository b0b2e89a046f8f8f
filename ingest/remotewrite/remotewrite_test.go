package remotewrite_test

import (
	"bytes"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"github.com/klauspost/compress/snappy"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/ingesttest"
	"github.com/jobwatch-hpc/jobwatch/ingest/remotewrite"
)

func nested(number protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), content)
}

// series encodes one sample of GPU 0 on n01, as a field of a WriteRequest.
func series(name string, millis uint64, bits uint64) []byte {
	var message []byte
	for _, label := range [][2]string{{"__name__", name}, {"gpu", "0"}, {"instance", "n01:9400"}} {
		message = append(message, nested(1, append(nested(1, []byte(label[0])), nested(2, []byte(label[1]))...))...)
	}
	sample := protowire.AppendFixed64(protowire.AppendTag(nil, 1, protowire.Fixed64Type), bits)
	sample = protowire.AppendVarint(protowire.AppendTag(sample, 2, protowire.VarintType), millis)
	return nested(1, append(message, nested(2, sample)...))
}

func request(body []byte) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(body))
	r.Header.Set("Content-Type", "application/x-protobuf")
	r.Header.Set("Content-Encoding", "snappy")
	return r
}

func TestAScrapeSplitOverRequestsIsOneEvent(t *testing.T) {
	receiver, now := remotewrite.NewReceiver(), time.Unix(1772445600, 0)
	var got ingest.Collected
	for _, body := range [][]byte{
		slices.Concat(series("up", 1000, 1), series("DCGM_FI_DEV_GPU_TEMP", 1000, math.Float64bits(70))),
		slices.Concat(series("DCGM_FI_DEV_MEM_CLOCK", 0, 1), series("DCGM_FI_DEV_SM_CLOCK", 1000, math.Float64bits(1980))),
		series("DCGM_FI_DEV_POWER_USAGE", 1000, 0x7ff0000000000002),
	} {
		if status, err := receiver.Write(request(snappy.Encode(nil, body)), &got); status != http.StatusNoContent || err != nil {
			t.Fatal(status, err)
		}
		now = now.Add(2 * time.Second)
		receiver.Flush(now, &got)
	}
	receiver.Flush(now.Add(10*time.Second), &got)
	ingesttest.WantProblems(t, got.Problems, "1 series left out: a sample has no time")
	ingesttest.WantValues(t, got.Events, "0", "gpu_temperature_celsius=70 gpu_sm_clock_mhz=1980 gpu_power_watts=-")
	if e := got.Events[0]; len(got.Events) != 1 || e.Node != "n01" || e.Time.Unix() != 1 {
		t.Errorf("got %+v", got.Events)
	}
}

func TestABadRequestIsRefusedWithItsStatus(t *testing.T) {
	second := request(nil)
	second.Header.Set("Content-Type", "application/x-protobuf;proto=io.prometheus.write.v2.Request")
	zipped := request(nil)
	zipped.Header.Set("Content-Encoding", "zstd")
	for name, c := range map[string]struct {
		request *http.Request
		status  int
	}{
		"version 2":      {second, http.StatusUnsupportedMediaType},
		"other encoding": {zipped, http.StatusUnsupportedMediaType},
		"not Snappy":     {request([]byte("\x05\xff\xff")), http.StatusBadRequest},
		"not protobuf":   {request(snappy.Encode(nil, []byte("\x0a\x7f"))), http.StatusBadRequest},
		"too long":       {request(make([]byte, remotewrite.MaxRequestBytes+1)), http.StatusRequestEntityTooLarge},
		"claims 1 GiB":   {request(protowire.AppendVarint(nil, 1<<30)), http.StatusRequestEntityTooLarge},
	} {
		if status, err := remotewrite.NewReceiver().Write(c.request, &ingest.Collected{}); status != c.status || err == nil {
			t.Errorf("%s: got %d, %v", name, status, err)
		}
	}
}

func FuzzWrite(f *testing.F) {
	f.Add(series("DCGM_FI_DEV_GPU_TEMP", 1000, math.Float64bits(70)))
	f.Fuzz(func(t *testing.T, body []byte) {
		receiver, got := remotewrite.NewReceiver(), ingest.Collected{}
		_, _ = receiver.Write(request(snappy.Encode(nil, body)), &got)
		receiver.Flush(time.Unix(1, 0), &got)
		receiver.Flush(time.Unix(100, 0), &got)
		for _, e := range got.Events {
			if err := e.Validate(); err != nil {
				t.Fatal(err)
			}
		}
	})
}
