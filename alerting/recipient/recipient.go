// Package recipient names where a message can go.
package recipient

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

// Recipient is one destination on one channel.
type Recipient struct {
	Channel string `json:"channel"`
	To      string `json:"to"`
}

// HasAddress is false for the terminal, which stands in for people who have none.
func (r Recipient) HasAddress() bool { return r.Channel != ChannelTerminal }
