package access

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"io"
	"mime"
	"net/http"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/jobwatch-hpc/jobwatch/alerting/incident"
	"github.com/jobwatch-hpc/jobwatch/internal/app/store"
	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

const (
	// MaxPage is the most incidents in one page.
	MaxPage = 1000
	// pageBytes ends a page early, counting the incidents' lines.
	pageBytes = 1 << 20
	// unpagedLineBytes is the longest line that the report of an earlier release reads. It leaves a longer one out of its sums.
	unpagedLineBytes = 1 << 20
)

// listIncidents answers with one page or, where the request gives no size, with everything.
func (s *Session) listIncidents(ctx context.Context, request *v1.ListIncidentsRequest, response *v1.ListIncidentsResponse) error {
	if request.PageSize < 0 {
		return Invalid("page_size cannot be negative")
	}
	var after *store.Position
	if request.PageToken != "" {
		token, err := base64.RawURLEncoding.DecodeString(request.PageToken)
		if err != nil || json.Unmarshal(token, &after) != nil || after == nil || after.ID == "" {
			return Invalid("page_token is not the next_page_token of an earlier answer")
		}
	}
	filter := Filter{Job: request.Job, Node: request.Node, OnlyOpen: request.OnlyOpen}
	if request.OpenedFrom != nil {
		filter.From = request.OpenedFrom.AsTime()
	}
	if request.OpenedTo != nil {
		filter.To = request.OpenedTo.AsTime()
	}
	long, _ := ctx.Value(longAnswerKey{}).(*longAnswer)
	size, bytes := int(min(request.PageSize, MaxPage)), 0
	err := s.eachIncident(ctx, filter, after, func(view incident.Incident, at store.Position) bool {
		switch {
		case size > 0 && (len(response.Incidents) == size || bytes >= pageBytes):
			token, _ := json.Marshal(after) // It is plain data.
			response.NextPageToken = base64.RawURLEncoding.EncodeToString(token)
			return false
		case long != nil && bytes >= pageBytes:
			long.write(response.Incidents)
			response.Incidents, bytes = nil, 0
		}
		message := incidentMessage(view)
		if size == 0 && len(message.Line) >= unpagedLineBytes {
			message.Line = shortLine(view)
		}
		response.Incidents, bytes, after = append(response.Incidents, message), bytes+len(message.Line), &at
		return true
	})
	if long != nil && long.begun {
		long.finish(response.Incidents, err)
	}
	return err
}

// shortLine has the whole view's totals, and the lists of one message.
func shortLine(view incident.Incident) string {
	view = view.Shortened()
	if line := lineOf(view); len(line) < unpagedLineBytes {
		return line
	}
	view.Recipients = nil
	return lineOf(view)
}

// longAnswer sends a list of incidents a part at a time, as one answer in Connect's protocol. A caller that asks for
// no pages, as those of earlier releases do, then costs no more memory than one that does. gRPC must know an answer's
// length beforehand, so it cannot be served this way.
type longAnswer struct {
	http.ResponseWriter
	contentType string
	// begun is set once a part has been sent. What the handler writes afterwards is dropped.
	begun bool
}

type longAnswerKey struct{}

const jsonType, protoType = "application/json", "application/proto"

func withLongAnswers(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if sent, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); sent == jsonType || sent == protoType {
			long := &longAnswer{ResponseWriter: w, contentType: sent}
			w, r = long, r.WithContext(context.WithValue(r.Context(), longAnswerKey{}, long))
		}
		next.ServeHTTP(w, r)
	})
}

func (a *longAnswer) WriteHeader(status int) {
	if !a.begun {
		a.ResponseWriter.WriteHeader(status)
	}
}

func (a *longAnswer) Write(content []byte) (int, error) {
	if a.begun {
		return len(content), nil
	}
	return a.ResponseWriter.Write(content)
}

func (a *longAnswer) write(incidents []*v1.Incident) {
	a.Header().Set("Content-Type", a.contentType)
	var part []byte
	var err error
	for _, message := range incidents {
		switch {
		case a.contentType == protoType:
			// Messages that follow each other are read as one, with their lists joined.
			part, err = proto.MarshalOptions{}.MarshalAppend(part, &v1.ListIncidentsResponse{Incidents: []*v1.Incident{message}})
		case a.begun:
			part, err = protojson.MarshalOptions{}.MarshalAppend(append(part, ','), message)
		default:
			part, err = protojson.MarshalOptions{}.MarshalAppend(append(part, `{"incidents":[`...), message)
		}
		a.begun = true
		abortOn(err)
	}
	_, err = a.ResponseWriter.Write(part)
	abortOn(err)
}

func (a *longAnswer) finish(last []*v1.Incident, err error) {
	abortOn(err)
	if a.write(last); a.contentType == jsonType {
		_, err = io.WriteString(a.ResponseWriter, "]}")
		abortOn(err)
	}
}

// abortOn breaks the connection, which is the only way left to keep the caller from taking a part for the whole.
func abortOn(err error) {
	if err != nil {
		panic(http.ErrAbortHandler)
	}
}
