package web

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/alerting/message"
	"github.com/jobwatch-hpc/jobwatch/alerting/notify"
	"github.com/jobwatch-hpc/jobwatch/alerting/recipient"
	"github.com/jobwatch-hpc/jobwatch/internal/app/access"
	"github.com/jobwatch-hpc/jobwatch/internal/app/auth"
	"github.com/jobwatch-hpc/jobwatch/internal/wait"
)

// The keys that pages hand on in their queries.
const clusterKey, signatureKey = "cluster", "sig"

// A signature is a version, an expiry, a tag for the recipient, and a seal over those and the incident.
// What the recipient may see is kept with the incident, so a link is short however many jobs they have.
const (
	linkVersion = 1
	tagAt       = 1 + 8
	sealAt      = tagAt + 9
	linkBytes   = sealAt + 18
)

// linkPatience is how long a link waits for the stored incident to list a recipient who has only just been told.
const linkPatience = 3 * time.Second

type signingKey []byte

func (k signingKey) mac(parts ...any) []byte {
	h := hmac.New(sha256.New, k)
	fmt.Fprintf(h, "%q", parts)
	return h.Sum(nil)
}

func (k signingKey) tag(to recipient.Recipient) []byte {
	return k.mac("recipient", to.Channel, to.To)[:sealAt-tagAt]
}

func (k signingKey) seal(cluster, incident string, claims []byte) []byte {
	return k.mac("link", cluster, incident, claims)[:linkBytes-sealAt]
}

func (k signingKey) sign(cluster, incident string, to recipient.Recipient, expires time.Time) string {
	claims := append(binary.BigEndian.AppendUint64([]byte{linkVersion}, uint64(expires.Unix())), k.tag(to)...)
	return base64.RawURLEncoding.EncodeToString(append(claims, k.seal(cluster, incident, claims)...))
}

var errBadLink = errors.New("this link is not valid: check that all of it was copied")

// check returns the tag of the recipient whom a good signature is for.
func (k signingKey) check(cluster, incident, signature string, now time.Time) ([]byte, error) {
	link, err := base64.RawURLEncoding.DecodeString(signature)
	if err != nil || len(link) != linkBytes || link[0] != linkVersion || !hmac.Equal(link[sealAt:], k.seal(cluster, incident, link[:sealAt])) {
		return nil, errBadLink
	}
	if expires := time.Unix(int64(binary.BigEndian.Uint64(link[1:])), 0); !now.Before(expires) {
		return nil, fmt.Errorf("this link expired on %s: sign in to see the incident", moment(expires))
	}
	return link[tagAt:sealAt], nil
}

// links are those of one recipient to one incident.
func (s *site) links(d notify.Delivery, incident *incident.Incident) message.Links {
	cluster, err := s.service.Cluster(d.Cluster)
	if err != nil {
		return message.Links{}
	}
	settings := s.service.Settings()
	f := frame{
		root: strings.TrimSuffix(settings.PublicURL, "/") + "/", kept: url.Values{},
		signature: s.key.sign(cluster.Name(), incident.ID, d.Recipient, time.Now().Add(settings.Web.LinkLifetime)),
	}
	if cluster != s.service.Home {
		f.kept.Set(clusterKey, cluster.Name())
	}
	return message.Links{Incident: f.Within(incident.ID), Acknowledge: f.Within(incident.ID, "acknowledge"), Mute: f.Within(incident.ID, "mute")}
}

// followLink gives the visit the rights of the link's recipient. Routes let them reach that incident only.
func (v *visit) followLink(clusterName, signature string) error {
	cluster, err := v.service.Cluster(clusterName)
	if err != nil {
		return connect.NewError(connect.CodeUnauthenticated, errBadLink)
	}
	id := v.r.PathValue("id")
	tag, err := v.key.check(cluster.Name(), id, signature, time.Now())
	if err != nil {
		return connect.NewError(connect.CodeUnauthenticated, err)
	}
	told, err := v.toldOf(cluster.Name(), id, tag)
	if err != nil {
		return err
	}
	// The name has the channel in it, so it matches no real user's jobs.
	v.caller = auth.Caller{Role: auth.RoleUser, User: told.To + " (" + told.Channel + ")", Accounts: told.Viewer.Accounts, Runs: told.Viewer.Runs, Link: told.Recipient}
	v.recipient = told.Recipient
	if told.Viewer.Operator {
		v.caller.Role = auth.RoleOperator
	}
	return nil
}

func (v *visit) toldOf(cluster, id string, tag []byte) (incident.Told, error) {
	ctx, cancel := context.WithTimeout(v.ctx, linkPatience)
	defer cancel()
	for {
		recipients, err := v.api.Recipients(ctx, cluster, id)
		for _, told := range recipients {
			if hmac.Equal(tag, v.key.tag(told.Recipient)) {
				return told, nil
			}
		}
		if err != nil {
			return incident.Told{}, err
		}
		if !wait.Sleep(ctx, linkPatience/7) {
			return incident.Told{}, access.Errorf(connect.CodeNotFound, "this incident is no longer kept, or no longer lists the link's recipient")
		}
	}
}
