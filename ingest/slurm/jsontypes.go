package slurm

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"
)

// Slurm's releases give one field different JSON types, so these types take whichever comes.

// number is 7, "7", null, or {"set":true,"infinite":false,"number":7}.
type number struct {
	value int64
	set   bool
}

// Slurm's markers for "no value" and "infinite", where a release lets them through.
const noValue, infinite = 0xfffffffe, 0xffffffff

func (n *number) UnmarshalJSON(data []byte) error {
	if data[0] == '{' {
		var wrapped struct {
			Set, Infinite bool
			Number        number
		}
		err := json.Unmarshal(data, &wrapped)
		if wrapped.Set && !wrapped.Infinite {
			*n = wrapped.Number
		}
		return err
	}
	value, err := strconv.ParseFloat(strings.Trim(string(data), `"`), 64)
	if err == nil && value >= 0 && value < 1<<33 && value != noValue && value != infinite {
		*n = number{int64(value), true}
	}
	return nil
}

func (n number) String() string {
	if !n.set {
		return ""
	}
	return strconv.FormatInt(n.value, 10)
}

func (n number) time() time.Time {
	if n.value == 0 || n.value > noValue {
		return time.Time{}
	}
	return time.Unix(n.value, 0).UTC()
}

// words is a list of strings, or one string.
type words []string

func (w *words) UnmarshalJSON(data []byte) error {
	if data[0] != '"' {
		return json.Unmarshal(data, (*[]string)(w))
	}
	*w = make(words, 1)
	return json.Unmarshal(data, &(*w)[0])
}

// comment is a string from the controller, and {"job": string} in the accounts.
type comment struct{ Job string }

func (c *comment) UnmarshalJSON(data []byte) error {
	if data[0] == '{' {
		return json.Unmarshal(data, (*struct{ Job string })(c))
	}
	return json.Unmarshal(data, &c.Job)
}

// exit is a wait status, or an object that has taken one apart.
type exit int

func (e *exit) UnmarshalJSON(data []byte) error {
	var parts struct {
		Code   *number `json:"return_code"`
		Signal struct {
			ID    number
			OldID number `json:"signal_id"`
		}
	}
	if json.Unmarshal(data, &parts) == nil && parts.Code != nil {
		*e = exit(exitCode(int(parts.Code.value), int(max(parts.Signal.ID.value, parts.Signal.OldID.value))))
		return nil
	}
	var status number
	err := status.UnmarshalJSON(data)
	*e = exit(exitCode(int(status.value>>8&0xff), int(status.value&0x7f)))
	return err
}
