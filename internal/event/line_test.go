package event

import (
	"errors"
	"math"
	"strings"
	"testing"
)

var goodLines = []string{
	`{"type":"job","time":"2026-03-02T10:00:00Z","job":"4242","state":"running","name":"a<b","user":"u1","account":"vision","nodes":{"n01":["0","1"],"n02":[]}}`,
	`{"type":"device","time":"2026-03-02T10:00:10Z","node":"n01","device":"0","values":{"gpu_temperature_celsius":71,"gpu_sm_clock_mhz":1980}}`,
	`{"type":"step","source":"log","job":"4242","rank":0,"step":0,"values":{"loss":"NaN","grad_norm":"Infinity","step_seconds":1.2}}`,
	`{"type":"heartbeat","time":"2026-03-02T10:00:15.25Z","source":"sdk","job":"4242","rank":1,"phase":"checkpoint"}`,
	`{"type":"error","source":"sdk","job":"4242","attempt":2,"class":"cuda_oom","text":"CUDA out of memory"}`,
}

func TestLinesAreWrittenAsTheyAreRead(t *testing.T) {
	for _, line := range goodLines {
		e, err := ParseLine([]byte(line))
		if err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		if written, _ := e.MarshalLine(); string(written) != line {
			t.Errorf("got  %s\nwant %s", written, line)
		}
	}
}

func TestALineAsPeopleWriteIt(t *testing.T) {
	e, err := ParseLine([]byte(`{"Type":"Step","job":4242,"device":1,"step":3,"values":{"loss":"2.5","grad_norm":null,"lr":0.1},"extra":1}`))
	if unknown, ok := errors.AsType[*UnknownSignalsError](err); !ok || unknown.Names[0] != "lr" {
		t.Errorf("the error is %v", err)
	}
	if loss, _ := e.Values.Get(Loss); e.Job != "4242" || e.Device != "1" || e.Source != SourceSDK || loss != 2.5 || len(e.Values) != 1 {
		t.Errorf("got %+v", e)
	}
}

func TestAJobsNumberWithAPointIsItsID(t *testing.T) {
	for id, want := range map[string]string{`4201.0`: "4201", `"4201.0"`: "4201.0"} {
		if e, err := ParseLine([]byte(`{"type":"step","step":1,"job":` + id + `}`)); err != nil || e.Job != want {
			t.Errorf("%s: got %q, %v", id, e.Job, err)
		}
	}
}

func TestABadLineSaysWhy(t *testing.T) {
	for line, want := range map[string]string{
		`{"type":"step"`:                       "not valid JSON",
		`[1]`:                                  "JSON object",
		`{"type":"stop"}`:                      `unknown "type"`,
		`{"type":"step","job":"1"}`:            `needs "step"`,
		`{"type":"step","job":"1","step":"x"}`: `"step" cannot be a JSON string`,
		`{"type":"step","job":"1","step":1,"rank":-1}`:                    `"rank" must be`,
		`{"type":"step","job":"1","step":1,"values":{"loss":"high"}}`:     "not a number",
		`{"type":"heartbeat","job":"1","time":"yesterday"}`:               "RFC 3339",
		`{"type":"heartbeat","job":"1","phase":"lunch"}`:                  "unknown phase",
		`{"type":"heartbeat","job":"a\nb"}`:                               "control characters",
		`{"type":"job","job":"1","state":"walking"}`:                      `"state"`,
		`{"type":"device","device":"0","values":{"loss":1,"gpu_xid":79}}`: "one family",
	} {
		if _, err := ParseLine([]byte(line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

func TestImpossibleAndBlankValuesAreMissing(t *testing.T) {
	for _, blank := range []float64{9223372036854775792, 140737488355328, 0x7ffffff0, math.NaN(), -300} {
		for _, signal := range []Signal{GPUTemperature, GPUPower, GPUSMClock, GPUThrottleReasons, GPUECCUncorrected, GPUUtilization} {
			if signal.Possible(blank) {
				t.Errorf("%s can be %v", signal, blank)
			}
		}
	}
	values := Values{{GPUTemperature, 345}, {GPUPower, 400}, {Loss, math.NaN()}}
	if got := values.Possible(); len(got) != 2 || values[0].Number != 345 {
		t.Errorf("got %v from %v", got, values)
	}
}

func FuzzParseLine(f *testing.F) {
	for _, line := range goodLines {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		e, err := ParseLine([]byte(line))
		if err != nil {
			return
		}
		written, err := e.MarshalLine()
		if err != nil {
			return
		}
		if _, err := ParseLine(written); err != nil {
			t.Errorf("%s was written as %s: %v", line, written, err)
		}
	})
}
