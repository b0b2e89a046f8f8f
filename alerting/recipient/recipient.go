// Package recipient names where a message can go, and says what each channel can do.
package recipient

import "strings"

// The channels.
const (
	ChannelEmail = "email"
	// ChannelSlack reaches a channel by name or id, or a person by their mail address.
	ChannelSlack = "slack"
	// ChannelWebhook reaches an endpoint by its name in the settings, because its URL may be a secret.
	ChannelWebhook = "webhook"
	// ChannelTerminal takes what has no other recipient.
	ChannelTerminal = "terminal"
)

// Capabilities are what other packages ask about a channel. None of them compares its name.
type Capabilities struct {
	// MailAddresses, Rooms and Endpoints say what a recipient's To may be: a mail address, a name such as
	// "#runs", or the name of an endpoint in the settings. Users may subscribe where mail addresses work.
	MailAddresses, Rooms, Endpoints bool
	// Local is set where there is no address, because messages are shown on this host.
	Local bool
	// Edits is set where a message can be changed in place, and Digests where a storm is summed up.
	Edits, Digests bool
	// Program is set when the reader is software, which must be told of every ending and reopening.
	Program bool
	// Expires is set when the reader forgets an open alert unless it is repeated.
	Expires bool
}

// Channels has every channel's capabilities. The format of an endpoint refines them: see route.Site.Can.
var Channels = map[string]Capabilities{
	ChannelEmail:    {MailAddresses: true, Digests: true},
	ChannelSlack:    {MailAddresses: true, Rooms: true, Edits: true, Digests: true},
	ChannelWebhook:  {Endpoints: true, Program: true},
	ChannelTerminal: {Local: true, Digests: true},
}

// Recipient is one destination on one channel.
type Recipient struct {
	Channel string `json:"channel" cbor:"channel"`
	To      string `json:"to" cbor:"to"`
}

// Can returns the capabilities of the recipient's channel.
func (r Recipient) Can() Capabilities { return Channels[r.Channel] }

// HasAddress is false for the terminal, which stands in for people who have none.
func (r Recipient) HasAddress() bool { return !r.Can().Local }

// Key is the same for all spellings of a recipient. Mail addresses and Slack's names ignore case, while Slack's ids
// and endpoints' names do not. Only ASCII is folded, so that no look-alike letter stands for another's address.
func (r Recipient) Key() Recipient {
	upper := func(c rune) bool { return c >= 'A' && c <= 'Z' }
	if !strings.ContainsFunc(r.To, upper) || !r.Can().MailAddresses || r.Can().Rooms && isRoomID(r.To) {
		return r
	}
	r.To = strings.Map(func(c rune) rune {
		if upper(c) {
			return c + 'a' - 'A'
		}
		return c
	}, r.To)
	return r
}

// Same reports whether two recipients are one, however each is spelt.
func (r Recipient) Same(other Recipient) bool {
	return r.Channel == other.Channel && len(r.To) == len(other.To) && r.Key() == other.Key()
}

// LooksLikeRoom reports whether a text is, by its form alone, a Slack channel's name or id.
func LooksLikeRoom(text string) bool { return text != "" && (text[0] == '#' || isRoomID(text)) }

// isRoomID reports whether a name that is not empty is Slack's id of a channel or a person, such as C0123ABCD.
func isRoomID(name string) bool {
	return strings.Contains("CDGUW", name[:1]) && strings.Trim(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789") == ""
}
