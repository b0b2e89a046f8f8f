package metrics_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/jobwatch-hpc/jobwatch/ingest"
	"github.com/jobwatch-hpc/jobwatch/ingest/metrics"
	"github.com/jobwatch-hpc/jobwatch/internal/event"
)

var addends = []string{"local_ack_timeout_errors", "packet_sequence_errors", "roce_adp_retransmits"}

func add(t *testing.T, m *metrics.Mapper, counter string, second int, value float64) {
	t.Helper()
	labels := metrics.LabelsOf(map[string]string{
		metrics.NameLabel: "node_infiniband_" + counter + "_total", "instance": "n01.example.org:9100", "device": "mlx5_0", "port": "1",
	})
	if err := m.Add(labels, metrics.Sample{Millis: int64(second) * 1000, Value: value}); err != nil {
		t.Fatal(err)
	}
}

func sums(events []event.Event) (all []float64) {
	for _, e := range events {
		if sum, ok := e.Values.Get(event.NetRetransmits); ok {
			all = append(all, sum)
		}
	}
	return all
}

func TestShardsThatLagNeverGiveAPartOfASum(t *testing.T) {
	for seed := range uint64(200) {
		random, m := rand.New(rand.NewPCG(seed, 1)), metrics.NewMapper()
		var got ingest.Collected
		const scrapes = 40
		sent := make([]int, len(addends))
		for second := 1; second <= scrapes+40; second++ {
			for shard, counter := range addends {
				if (second+shard)%5 != 0 && random.IntN(3) != 0 {
					continue
				}
				for ; sent[shard] < min(second, scrapes); sent[shard]++ {
					add(t, m, counter, sent[shard]+1, float64(1000*(shard+1)+sent[shard]))
				}
			}
			m.FlushSettled(time.Unix(int64(second), 0), &got)
		}
		all := sums(got.Events)
		for i, sum := range all {
			if sum != float64(6000+3*i) || got.Events[i].Node != "n01" {
				t.Fatalf("seed %d: sums are %v", seed, all)
			}
		}
		if len(all) != scrapes {
			t.Fatalf("seed %d: %d sums", seed, len(all))
		}
	}
}

func TestAnAddendThatLeavesOrJoinsCausesNoSpike(t *testing.T) {
	m := metrics.NewMapper()
	var got ingest.Collected
	stale := math.Float64frombits(0x7ff0000000000002)
	for i, values := range [][]float64{{1, 500}, {2, stale}, {3}, {4, 501}, {5, 501, 90000}, {6, 501, 90002}} {
		for part, value := range values {
			add(t, m, addends[part], i+1, value)
		}
		m.Flush(&got)
	}
	if all := sums(got.Events); !slices.Equal(all, []float64{501, 505, 506, 509}) {
		t.Errorf("sums are %v", all)
	}
}

func TestASeriesThatStopsHoldsUpTheOthersOnlyOnce(t *testing.T) {
	m := metrics.NewMapper()
	var got ingest.Collected
	add(t, m, "link_downed", 1, 0)
	for second := 1; second <= 60; second++ {
		add(t, m, "symbol_error", second, float64(second))
		m.FlushSettled(time.Unix(int64(second), 0), &got)
	}
	if len(got.Events) != 60 {
		t.Errorf("%d events", len(got.Events))
	}
}

func TestANodeHasOneNameWhicheverLabelsItHas(t *testing.T) {
	for _, labels := range []map[string]string{
		{"instance": "n01:9400"},
		{"instance": "10.0.0.1:9400", "Hostname": "n01.example.org"},
		{"instance": "n01.example.org:9400", "Hostname": "3f2a9c0d11be"},
		{"instance": "10.1.0.7:9400", "hostname": "nvidia-dcgm-exporter-x7k2p", "node": "n01"},
	} {
		labels[metrics.NameLabel], labels["gpu"] = "DCGM_FI_DEV_GPU_TEMP", "0"
		m, got := metrics.NewMapper(), ingest.Collected{}
		err := m.Add(metrics.LabelsOf(labels), metrics.Sample{Millis: 1000, Value: 50})
		m.Flush(&got)
		if err != nil || got.Events[0].Node != "n01" {
			t.Errorf("%v gave %+v, %v", labels, got.Events, err)
		}
	}
}
