package agent

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/jobwatch-hpc/jobwatch/services/api/apitest"

	v1 "github.com/jobwatch-hpc/jobwatch/proto/jobwatch/v1"
)

func TestANodeThatJoinedWithItsDomainJoinsAgainWithout(t *testing.T) {
	t.Parallel()
	s := apitest.Start(t, brisk)
	o := optionsFor(t, s, s.Token(t, &v1.CreateTokenRequest{Role: "join"}))
	o.Node = "n01.example.org"
	old := credential{Version: credentialVersion, Node: o.Node, Token: s.Token(t, &v1.CreateTokenRequest{Role: "node", Node: o.Node})}
	_, err := keep(old, filepath.Join(o.DataDir, credentialFile), fmt.Sprintf("%x", sha256.Sum256([]byte(o.Token))))
	apitest.Must(t, err)
	first, err := join(t.Context(), &o)
	apitest.Must(t, err)
	if again, err := join(t.Context(), &o); err != nil || first.Node != "n01" || again != first {
		t.Errorf("joined as %s, and then as %s, %v", first.Node, again.Node, err)
	}
}
