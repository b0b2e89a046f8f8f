package bus

import (
	"fmt"
	"hash/fnv"
	"net/url"
	"strconv"
	"strings"
)

// A message's subject says who sent it, and a node cannot use another's:
//
//	jw.CLUSTER.facts.SENDER
//	jw.CLUSTER.samples.PARTITION.SENDER.devices
//	jw.CLUSTER.samples.PARTITION.SENDER.steps
//
// SENDER is "node-NAME", or "service" for whatever a server has already authorised.
const (
	// everySubject is the only filter that NATS applies without scanning a stream's subjects.
	everySubject  = ">"
	serviceSender = "service"
	nodePrefix    = "node-"
	devicesClass  = "devices"
	stepsClass    = "steps"

	// partitions is fixed, so that a sender need not know how many streams share them.
	partitions = 256
)

// encode makes any text one token that is legal in a subject, a key and a bucket's name.
// It keeps prefixes: that of a text encodes to a prefix of its encoding.
func encode(text string) string {
	var token strings.Builder
	for _, c := range []byte(text) {
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' {
			token.WriteByte(c)
		} else {
			fmt.Fprintf(&token, "_%02x", c)
		}
	}
	return token.String()
}

func decode(token string) string {
	if text, err := url.PathUnescape(strings.ReplaceAll(token, "_", "%")); err == nil {
		return text
	}
	return token
}

func hash(name string) uint32 {
	h := fnv.New32a()
	h.Write([]byte(name))
	return h.Sum32()
}

func partition(name string) int { return int(hash(name) % partitions) }

// clusterToken is never empty, as a cluster's name may be.
func clusterToken(cluster string) string { return "c" + encode(cluster) }

func sender(node string) string {
	if node == "" {
		return serviceSender
	}
	return nodePrefix + encode(node)
}

func factsSubject(cluster, sender string) string {
	return "jw." + clusterToken(cluster) + ".facts." + sender
}

func samplesSubject(cluster string, partition int, sender, class string) string {
	return "jw." + clusterToken(cluster) + ".samples." + strconv.Itoa(partition) + "." + sender + "." + class
}

// senderNode is the node that a subject belongs to, or empty for the service's own.
func senderNode(subject string) string {
	_, rest, found := strings.Cut(subject, "."+nodePrefix)
	if !found {
		return ""
	}
	token, _, _ := strings.Cut(rest, ".")
	return decode(token)
}
