// Package budget says how much one tenant may make jobwatch hold or do, and keeps count. A tenant is a user, with all
// their jobs and tokens. It reads no clock, so that the engine can use it too.
package budget

import (
	"fmt"
	"time"

	"github.com/jobwatch-hpc/jobwatch/internal/words"
)

// Budget is an amount that is either spent, and comes back evenly over Per, or held until it is given back.
type Budget struct {
	// Of says what is counted, in words that follow the amount.
	Of   string
	Size int
	// Bytes is set when Size counts bytes.
	Bytes bool
	// Per is zero for what is held.
	Per time.Duration
}

const mib = 1 << 20

// The budgets. docs/security.md sets each beside real use.
var (
	Sent       = Budget{Of: "requests", Size: 256 * mib, Bytes: true, Per: 16 * time.Second}
	Progress   = Budget{Of: "steps, heartbeats and stacks", Size: 256 * mib, Bytes: true, Per: 32 * time.Second}
	LongStacks = Budget{Of: "long stacks", Size: 32 * mib, Bytes: true, Per: time.Hour}
	Errors     = Budget{Of: "errors and collectives", Size: 192 * mib, Bytes: true, Per: time.Hour}
	Ranks      = Budget{Of: "new ranks", Size: 131_072, Per: 10 * time.Minute}
	Commands   = Budget{Of: "changes", Size: 100_000, Per: time.Hour}
	Secrets    = Budget{Of: "new tokens and sign-ins", Size: 500, Per: time.Hour}
	Looks      = Budget{Of: "requests for stacks", Size: 10, Per: 50 * time.Second}
	Logs       = Budget{Of: "logs and metrics files", Size: 512 * mib, Bytes: true, Per: 32 * time.Second}
	Findings   = Budget{Of: "findings that come and go", Size: 2_000, Per: time.Hour}

	Open     = Budget{Of: "open requests and streams", Size: 16_384}
	Decoding = Budget{Of: "requests", Size: 16 * mib, Bytes: true}
	Reads    = Budget{Of: "lists and pages", Size: 8}
	Watches  = Budget{Of: "stream being brought up to date", Size: 1}
	Exports  = Budget{Of: "export", Size: 1}
	LogReads = Budget{Of: "large reads of logs", Size: 2}
	Memory   = Budget{Of: "ranks, stacks and collectives", Size: 96 * mib, Bytes: true}
)

// All lists the budgets.
func All() []Budget {
	return []Budget{Sent, Progress, LongStacks, Errors, Ranks, Commands, Secrets, Looks, Logs, Findings, Open, Decoding, Reads, Watches, Exports, LogReads, Memory}
}

func (b Budget) String() string {
	amount, within := fmt.Sprint(b.Size), "at once"
	if b.Bytes {
		amount = fmt.Sprintf("%d MiB of", b.Size/mib)
	}
	if b.Per > 0 {
		within = "in " + words.Span(b.Per.Seconds())
	}
	return fmt.Sprintf("%s %s %s", amount, b.Of, within)
}

// Exceeded refuses what a budget has no room for.
type Exceeded struct {
	Budget Budget
	// Wait is how long until there is room, where that is known.
	Wait time.Duration
}

func (e *Exceeded) Error() string { return "over your budget of " + e.Budget.String() }

// Balance is what one tenant has spent of one budget, and has not got back by At.
type Balance struct {
	Spent float64   `cbor:"spent,omitzero"`
	At    time.Time `cbor:"at,omitzero"`
}

// Spend returns the balance after spending n, or else why there is no room. A negative n is given back.
func (b Balance) Spend(of Budget, n int, now time.Time) (Balance, error) {
	size := float64(of.Size)
	if now.After(b.At) {
		b = Balance{max(0, b.Spent-size*now.Sub(b.At).Seconds()/of.Per.Seconds()), now}
	}
	if over := b.Spent + float64(n) - size; over > 0 {
		return b, &Exceeded{of, time.Duration(over / size * float64(of.Per))}
	}
	b.Spent = max(0, b.Spent+float64(n))
	return b, nil
}
