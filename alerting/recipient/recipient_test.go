package recipient

import "testing"

func TestOnlyNamesThatIgnoreCaseAreTheSameInAnyCase(t *testing.T) {
	for _, c := range []struct {
		channel, a, b string
		same          bool
	}{
		{ChannelEmail, "Ann@Example.ORG", "ann@example.org", true},
		{ChannelEmail, "\u212aim@example.org", "kim@example.org", false},
		{ChannelSlack, "CY@EXAMPLE.ORG", "cy@example.org", true},
		{ChannelSlack, "#GPU-Runs", "#gpu-runs", true},
		{ChannelSlack, "Debug", "debug", true},
		{ChannelSlack, "C0123ABCD", "c0123abcd", false},
		{ChannelWebhook, "Pager", "pager", false},
	} {
		a, b := Recipient{c.channel, c.a}, Recipient{c.channel, c.b}
		if a.Same(b) != c.same || (a.Key() == b.Key()) != c.same {
			t.Errorf("%v and %v: the same is %v, want %v", a, b, a.Same(b), c.same)
		}
	}
}
